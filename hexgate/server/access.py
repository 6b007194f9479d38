"""Who may use the server: keys for people and runners, one-time links, and browsers' sessions."""

from __future__ import annotations

import hashlib
import secrets
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Literal

import orjson

from hexgate.enforcer.control import Control
from hexgate.runtime import UsageError
from hexgate.runtime.tenants import checked_tenant, may_see, tenant_field
from hexgate.server import token_sql
from hexgate.store import Transaction

SESSION_SECONDS = 12 * 3600
LINK_SECONDS = 3600
MAX_NAME = 200
_KEY, _LINK, _SESSION = "key", "link", "session"
_PREFIX = "hxg_"


@dataclass(frozen=True, slots=True, kw_only=True)
class Holder:
    """Whoever has a token. An `admin` may ban and lift bans. A runner with no `agents` may ask for any policy.

    A person with no `tenant` is one of the operator's own staff.
    """

    id: str
    kind: Literal["person", "runner"]
    name: str
    roles: Sequence[str]
    admin: bool
    agents: Sequence[str]
    created: float
    expires: float | None
    tenant: str | None = None


def new_holder(
    name: str,
    *,
    roles: Sequence[str] = (),
    admin: bool = False,
    runner: bool = False,
    agents: Sequence[str] = (),
    lasts: timedelta | None = None,
    tenant: str | None = None,
) -> Holder:
    if runner and tenant is not None:
        raise UsageError("a runner's key reads the policy that all tenants share, so it takes no --tenant")
    if runner and (roles or admin):
        raise UsageError("a runner's key only reads policy, so it takes neither --role nor --admin")
    if agents and not runner:
        raise UsageError("--agent limits a runner's key, so it needs --runner")
    for text in (name, *roles, *agents):
        if not (0 < len(text) <= MAX_NAME and text.isprintable() and text == text.strip()):
            raise UsageError(
                f"{text[:80]!r} is not a name: use up to {MAX_NAME} printable characters, unpadded"
            )
    if any("," in text for text in (*roles, *agents)):
        raise UsageError("repeat --role or --agent to give several")
    now = time.time()
    return Holder(
        id="key_" + secrets.token_hex(6),
        kind="runner" if runner else "person",
        name=name,
        roles=tuple(roles),
        admin=admin,
        agents=tuple(agents),
        created=now,
        expires=now + lasts.total_seconds() if lasts else None,
        tenant=checked_tenant(tenant),
    )


class Access:
    """Every token is 256 random bits, so a plain hash is enough to keep it."""

    def __init__(self, control: Control) -> None:
        self._control = control
        self._store = control.store

    def create_key(self, holder: Holder, *, by: str) -> str:
        def work(tx: Transaction) -> str:
            self._control.record(tx, "token_created", _recorded(holder, by))
            return _issue(tx, holder, _KEY, holder.expires)

        return self._store.write(work)

    def keys(self, tenant: str | None = None) -> list[Holder]:
        return sorted(
            (each for each in self._live(_KEY) if may_see(tenant, each.tenant)),
            key=lambda holder: holder.created,
        )

    def revoke(self, id_or_name: str, *, by: str, tenant: str | None = None) -> list[Holder]:
        """End the key with this id, or every key and link with this name, and the sessions that they opened.

        The same name in another tenant is another person.
        """
        holders = {each.id: each for purpose in (_KEY, _LINK, _SESSION) for each in self._live(purpose)}
        found = [
            holder
            for holder in holders.values()
            if (holder.id == id_or_name and may_see(tenant, holder.tenant))
            or (holder.name, holder.tenant) == (id_or_name, tenant)
        ]

        def work(tx: Transaction) -> None:
            for holder in found:
                tx.lock(holder.id)
                token_sql.remove_all(tx, holder.id)
                self._control.record(tx, "token_revoked", _recorded(holder, by))

        self._store.write(work)
        return found

    def create_link(self, holder: Holder) -> str:
        """A code that opens one session."""
        return self._store.write(lambda tx: _issue(tx, holder, _LINK, time.time() + LINK_SECONDS))

    def holder_of(self, token: str, *, session: bool = False) -> Holder | None:
        return self._store.read(lambda tx: _find(tx, token, _SESSION if session else _KEY))

    def sign_in(self, token: str, *, link: bool = False) -> str | None:
        """A new session's token, if this is a person's key or an unused link."""
        purpose = _LINK if link else _KEY
        holder = self._store.read(lambda tx: _find(tx, token, purpose))
        if holder is None or holder.kind != "person":
            return None

        def work(tx: Transaction) -> str | None:
            tx.lock(holder.id)
            if _find(tx, token, purpose) is None:
                return None
            if link:
                token_sql.remove(tx, _digest(token))
            ends = time.time() + SESSION_SECONDS
            return _issue(tx, holder, _SESSION, min(ends, holder.expires or ends))

        return self._store.write(work)

    def sign_out(self, session: str) -> None:
        self._store.write(lambda tx: token_sql.remove(tx, _digest(session)))

    def _live(self, purpose: str) -> list[Holder]:
        return list(map(_holder, self._store.read(lambda tx: token_sql.live(tx, purpose, time.time()))))


def form_token(session: str) -> str:
    """What a session's forms must send back. Another site can neither read nor work it out."""
    return _digest(f"form {session}")


def _recorded(holder: Holder, by: str) -> dict[str, object]:
    fields = {name: value for name, value in asdict(holder).items() if name != "tenant"}
    return {"holder": fields, "by": by, **tenant_field(holder.tenant)}


def _issue(tx: Transaction, holder: Holder, purpose: str, expires: float | None) -> str:
    token = _PREFIX + secrets.token_hex(32)
    token_sql.remove_expired(tx, time.time())
    token_sql.add(tx, _digest(token), holder.id, purpose, expires, orjson.dumps(holder).decode())
    return token


def _find(tx: Transaction, token: str, purpose: str) -> Holder | None:
    body = token_sql.get(tx, _digest(token), purpose, time.time())
    return _holder(body) if body else None


def _holder(body: str) -> Holder:
    return Holder(**orjson.loads(body))


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
