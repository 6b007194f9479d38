"""The guard that Hexgate ships."""

from typing import Any

from hexgate.audit.masking import Masker
from hexgate.enforcer.guards import Rewrite
from hexgate.runtime import Call
from hexgate.runtime.plain import plain


def mask_secrets(call: Call, result: Any) -> Rewrite | None:
    """Mask secrets in a tool's result before the model sees it. A result that has none is left as it is."""
    masker = Masker(shorten=False)
    masker.arguments(call.args)
    masker.altered.clear()
    masked = masker.value(plain(result))
    return Rewrite(masked) if masker.altered else None
