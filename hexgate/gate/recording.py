"""What a decision's record keeps of the facts that its rule read."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from hexgate.audit.masking import Masker
from hexgate.policy.engine.facts import LOOKUP
from hexgate.policy.engine.values import MISSING, field_of
from hexgate.runtime import Call


def facts_read(call: Call, paths: Collection[str], redact: frozenset[str]) -> dict[str, Any]:
    """The field `facts`, and `masked_facts` with each path whose value is not as the rule read it.

    Of a lookup's result only the parts that the rule names are kept. They are masked as arguments are.
    """
    facts: dict[str, Any] = {}
    masked: list[str] = []
    masker = None
    for path in sorted(paths):
        fields = tuple(path.split("."))
        if (value := field_of(call.facts, fields)) is MISSING:
            continue
        if fields[0] == LOOKUP:
            if masker is None:
                # A secret among the arguments may come back in a result.
                (masker := Masker(redact)).arguments(call.args)
            masker.altered.clear()
            value = _masked(masker, fields[1:], value)
            masked += [path] if masker.altered else []
        facts[path] = value
    return {"facts": facts, "masked_facts": masked} if masked else {"facts": facts}


def _masked(masker: Masker, fields: tuple[str, ...], value: Any) -> Any:
    """Any name along the path may say that the value is a secret."""
    for name in reversed(fields):
        value = {name: value}
    value = masker.arguments(value)
    for name in fields:
        value = value.get(name, value) if isinstance(value, dict) else value
    return value
