"""The guard that Hexgate ships."""

from typing import Any

from hexgate.audit.masking import Masker
from hexgate.audit.secrets import MASK
from hexgate.gate.guards import Rewrite
from hexgate.runtime import Call
from hexgate.runtime.plain import plain


def mask_secrets(call: Call, result: Any) -> Rewrite | None:
    """Mask secrets in a tool's result before the model sees it. A result that has none is left as it is."""
    masker = Masker(shorten=False)
    masker.arguments(call.args)
    data = plain(result)
    masked = _only_secrets(data, masker.value(data), masker)
    return None if masked is data else Rewrite(masked)


def _only_secrets(value: Any, masked: Any, masker: Masker) -> Any:
    """`value` itself unless it holds a secret. A masker also replaces what JSON cannot hold, such as bytes."""
    if isinstance(value, dict | list) and type(masked) is type(value):
        if len(masked) != len(value):
            return masked
        old, new = (each.values() if isinstance(each, dict) else each for each in (value, masked))
        items = [_only_secrets(*pair, masker) for pair in zip(old, new, strict=True)]
        unchanged = all(item is was for item, was in zip(items, old, strict=True))
        if isinstance(value, list):
            return value if unchanged else items
        return value if unchanged and list(value) == list(masked) else dict(zip(masked, items, strict=True))
    if isinstance(value, str) or masked == MASK:
        return value if masked == value else masked
    if isinstance(value, int | float | None):
        return value
    text = value.decode(errors="replace") if isinstance(value, bytes | bytearray) else str(value)
    return value if masker.text(text) == text else MASK
