"""What the audit log's decision records say of past calls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from hexgate.analysis.calls import NO_POLICY
from hexgate.runtime import Outcome

Record = Mapping[str, Any]

_OUTCOMES = {outcome.value: outcome for outcome in Outcome}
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
