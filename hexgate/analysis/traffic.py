"""What the audit log's decision records say of past calls."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from hexgate.analysis.calls import NO_POLICY
from hexgate.audit.lines import MAX_LINE_BYTES, VERSION
from hexgate.audit.reading import time_of
from hexgate.runtime import Outcome, UsageError

Record = Mapping[str, Any]

_OUTCOMES = {outcome.value: outcome for outcome in Outcome}
_FIELDS: dict[str, type] = {"seq": int, "roles": list, "attributes": dict, "args": dict}
_FIELDS |= dict.fromkeys(
    ("chain", "time", "user", "run", "agent", "tool", "outcome", "reason", "policy"), str
)
# In format 1 only the reason tells these records from others, so these words are part of the format:
# the policy's own denials that name no rule, and a step that was approved on the way to a held call.
_PLACELESS = ("no rule allows it for ", "its name is over ", "its arguments could not be evaluated ")
_RETRACED = "it was approved, and leads to a call that now is too"


def policy_outcome(record: Record) -> Outcome | None:
    """What the policy said, before anyone approved or declined. None if a ban or a guard answered instead.

    With no policy, in shadow mode, nothing was said and the call ran.
    """
    outcome, rule = _OUTCOMES[record["outcome"]], record.get("rule")
    if rule is None:
        return outcome if outcome is not Outcome.DENY or record["reason"].startswith(_PLACELESS) else None
    if rule.startswith(NO_POLICY):
        return Outcome.ALLOW
    return Outcome.APPROVAL_REQUIRED if "request" in record or record["reason"] == _RETRACED else outcome


def ran(record: Record) -> bool:
    return bool(record["outcome"] == "allow" or record.get("shadow"))


def root_of(record: Record) -> str | None:
    """The agent whose policy decided the call."""
    return record.get("root") or record.get("agent")


def agent_tools(topologies: Iterable[Record]) -> set[str]:
    """The names of the tools that are agents, which a decision alone does not tell."""
    members = (member for record in topologies for member in record["document"]["members"])
    return {tool["name"] for member in members for tool in member["tools"] if tool["kind"] == "agent_tool"}


def exported(path: Path, kind: str) -> Iterator[Record]:
    """The records of one kind in a file from `hexgate audit export`. Its signatures are not checked here."""
    with path.open(encoding="utf-8-sig") as file:
        try:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES), ""), 1):
                if not line.isspace() and (record := _record(line, kind, path, number)):
                    yield record
        except UnicodeDecodeError:
            raise UsageError(f"{path} is not UTF-8 text; export it again, with no conversion") from None


def _record(line: str, kind: str, path: Path, number: int) -> Record | None:
    try:
        record: Record = orjson.loads(line)
        if record.get("kind") != kind:
            return None
        if record["v"] == VERSION and time_of(record).tzinfo and (kind != "decision" or _is_whole(record)):
            return record
    except (ValueError, AttributeError, KeyError, TypeError):
        pass
    raise UsageError(f"{path}:{number}: this is not a record as `hexgate audit export` writes it")


def _is_whole(record: Record) -> bool:
    typed = all(type(record[name]) is kind for name, kind in _FIELDS.items())
    return typed and record["outcome"] in _OUTCOMES and all(type(role) is str for role in record["roles"])
