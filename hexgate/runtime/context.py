"""Who is calling, and the scopes that make a caller current."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Self

from hexgate.runtime.errors import UsageError
from hexgate.runtime.tenants import checked_tenant

MAX_ROLES = 1024


@dataclass(frozen=True, slots=True, init=False)
class HexgateContext:
    """A caller, as the application has authenticated it.

    Immutable and free of scope state, so any number of tasks and threads may enter one object.
    """

    user_id: str
    session_id: str | None
    user_roles: tuple[str, ...]
    attributes: Mapping[str, Any] = field(hash=False, repr=False)
    tenant: str | None

    def __init__(
        self,
        *,
        user_id: str,
        session_id: str | None = None,
        user_roles: Iterable[str] = (),
        attributes: Mapping[str, Any] | None = None,
        tenant: str | None = None,
    ) -> None:
        if not isinstance(user_id, str):
            raise UsageError(f"user_id must be a string, not {type(user_id).__name__}")
        if not isinstance(session_id, str | None):
            raise UsageError(f"session_id must be a string or None, not {type(session_id).__name__}")
        if not isinstance(attributes, Mapping | None):
            raise UsageError(f"attributes must be a mapping, not {type(attributes).__name__}")
        object.__setattr__(self, "user_id", user_id)
        object.__setattr__(self, "session_id", session_id)
        object.__setattr__(self, "user_roles", _roles(user_roles))
        object.__setattr__(self, "attributes", _frozen(attributes or {}))
        object.__setattr__(self, "tenant", checked_tenant(tenant))

    def in_session(self, session_id: str) -> HexgateContext:
        """The same caller, in this session."""
        if not isinstance(session_id, str):
            raise UsageError(f"session_id must be a string, not {type(session_id).__name__}")
        # The other fields are checked and frozen already.
        same = object.__new__(HexgateContext)
        for name in HexgateContext.__slots__:
            object.__setattr__(same, name, session_id if name == "session_id" else getattr(self, name))
        return same

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (
            self.user_id,
            self.session_id,
            self.user_roles,
            _thawed(self.attributes),
            self.tenant,
        )

    async def __aenter__(self) -> Self:
        enter(self)
        return self

    async def __aexit__(self, *exception: object) -> None:
        _leave(self)

    @contextmanager
    def sync_scope(self) -> Iterator[Self]:
        """Make this the current caller inside a `with` block."""
        enter(self)
        try:
            yield self
        finally:
            _leave(self)


@dataclass(slots=True)
class Scope:
    """One entry into a caller. Clearing `caller` ends it in every task that inherited it."""

    caller: HexgateContext | None
    outer: Scope | None


_NO_SCOPE = Scope(None, None)
current_scope: ContextVar[Scope] = ContextVar("hexgate_scope", default=_NO_SCOPE)


def get_current_context() -> HexgateContext | None:
    """The caller of the innermost open scope or run, if there is one."""
    return current_scope.get().caller


def enter(caller: HexgateContext) -> Scope:
    """Make `caller` current in this `contextvars.Context`."""
    scope = Scope(caller, current_scope.get())
    current_scope.set(scope)
    return scope


def _leave(caller: HexgateContext) -> None:
    # Generators can close scopes out of order, or from another task, so only the caller's own link is cut.
    inner = []
    scope = current_scope.get()
    while scope.outer is not None and scope.caller is not caller:
        inner.append(scope.caller)
        scope = scope.outer
    if scope.outer is not None:
        scope = scope.outer
        for kept in reversed(inner):
            scope = Scope(kept, scope)
        current_scope.set(scope)


def _roles(given: object) -> tuple[str, ...]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise UsageError(
            f'user_roles must be a list of names, such as ["viewer"], not {type(given).__name__}'
        )
    roles = tuple(given)
    if not all(isinstance(role, str) for role in roles):
        raise UsageError("each of user_roles must be a string")
    if len(roles) > MAX_ROLES:
        raise UsageError(f"a caller may hold at most {MAX_ROLES} roles, not {len(roles)}")
    return tuple(dict.fromkeys(map(str.__str__, roles)))


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return MappingProxyType({key: _frozen(item) for key, item in value.items()})
    if isinstance(value, list | tuple | set | frozenset):
        return tuple(map(_frozen, value))
    return value


def _thawed(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _thawed(item) for key, item in value.items()}
    return list(map(_thawed, value)) if isinstance(value, tuple) else value


def _rebuild(
    user_id: str, session_id: str | None, roles: Iterable[str], attributes: Any, tenant: str | None = None
) -> HexgateContext:
    return HexgateContext(
        user_id=user_id, session_id=session_id, user_roles=roles, attributes=attributes, tenant=tenant
    )


NOBODY = HexgateContext(user_id="")
