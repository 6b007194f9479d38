"""A tenant's name, and the one way in which it becomes part of a stored key."""

import json
from typing import Any

from hexgate.runtime.errors import UsageError

MAX_TENANT_CHARACTERS = 200


def is_tenant(text: str) -> bool:
    # A record cannot hold half a character, so two such names would be recorded as one.
    is_whole = text.encode(errors="replace").decode() == text
    return is_whole and bool(text.strip()) and len(text) <= MAX_TENANT_CHARACTERS


def checked_tenant(given: object) -> str | None:
    """Empty text is refused, as a missing claim would otherwise pass for the operator's own staff."""
    if given is None:
        return None
    if not isinstance(given, str):
        raise UsageError(f"tenant must be a string or None, not {type(given).__name__}")
    if not is_tenant(given):
        raise UsageError(
            f"tenant must be 1 to {MAX_TENANT_CHARACTERS} characters of text, or None for a caller with no tenant"
        )
    return str.__str__(given)


def within(tenant: str | None, key: Any) -> Any:
    """What to serialise in place of `key`, so that each tenant has its own.

    With no tenant it is `key` itself. Otherwise it has a shape that no key has, as a key is text or a
    sequence that starts with text. So no choice of ids gives another tenant's key.
    """
    return key if tenant is None else ((tenant,), key)


def to_column(tenant: str | None) -> str:
    """The value in a `tenant` column. Both stores can hold it, whatever characters the name has."""
    return "" if tenant is None else json.dumps(checked_tenant(tenant))


def from_column(value: str) -> str | None:
    return str(json.loads(value)) if value else None


def tenant_field(tenant: str | None) -> dict[str, str]:
    """The field that a record or a stored body has. One with no tenant has no such field."""
    return {} if tenant is None else {"tenant": tenant}


def may_see(viewer: str | None, owner: str | None) -> bool:
    """Whether a person of the tenant `viewer` may see what belongs to `owner`. The operator's staff have none."""
    return viewer is None or viewer == owner
