"""Rows of sessions' integrity state, of baselines and of topologies. Keys are digests, so any text may be an id."""

from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from hexgate.runtime.tenants import to_column, within
from hexgate.store import Transaction


class SessionKey(NamedTuple):
    """The tenant is in the digest of `app`, so a user or a session can still be looked for in all tenants."""

    session: str
    owner: str
    app: str


@lru_cache(maxsize=1024)
def digest(text: str, tenant: str | None = None) -> str:
    # No text is encoded with the byte 0xff, so no id gives the digest of a tenant's.
    data = b"\xff" + ascii(within(tenant, text)).encode() if tenant else text.encode(errors="surrogatepass")
    return blake2b(data, digest_size=16).hexdigest()


def session(tx: Transaction, key: SessionKey) -> str | None:
    return _body(tx, "hexgate_sessions WHERE session = ? AND owner = ? AND app = ?", *key)


def put_session(
    tx: Transaction,
    key: SessionKey,
    revision: int,
    updated: float,
    flagged: bool,
    body: str,
    tenant: str = "",
) -> bool:
    """Write a revision, unless another writer has already gone on from the one before it."""
    cursor = tx.execute(
        "INSERT INTO hexgate_sessions AS old VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (session, owner, app)"
        " DO UPDATE SET revision = excluded.revision, updated = excluded.updated, flagged = excluded.flagged,"
        " body = excluded.body WHERE old.revision = excluded.revision - 1",
        (*key, revision, updated, int(flagged), body, tenant),
    )
    return bool(cursor.rowcount)


def newest_sessions(
    tx: Transaction,
    session: str | None,
    user: str | None,
    app: str | None,
    flagged: bool,
    limit: int,
    tenant: str | None = None,
) -> list[str]:
    named = {"session": session, "owner": user}
    wanted = {column: digest(value) for column, value in named.items() if value is not None}
    if app is not None:
        wanted["app"] = digest(app, tenant)
    if tenant is not None:
        wanted["tenant"] = to_column(tenant)
    rows = tx.execute(
        f"SELECT body FROM hexgate_sessions WHERE flagged >= ?{''.join(f' AND {name} = ?' for name in wanted)}"
        " ORDER BY updated DESC LIMIT ?",
        (int(flagged), *wanted.values(), limit),
    ).fetchall()
    return [row[0] for row in rows]


def count_sessions(tx: Transaction, tenant: str | None = None) -> tuple[int, int]:
    """How many sessions there are, and how many of them are flagged."""
    total, flagged = tx.execute(
        "SELECT count(*), sum(flagged) FROM hexgate_sessions WHERE ? IN ('', tenant)", (to_column(tenant),)
    ).fetchone()
    return int(total), int(flagged or 0)


def last_run(tx: Transaction, user: str, app: str, session: str, tenant: str | None) -> float:
    """When the session was last used, or 0 if that is not known."""
    row = tx.execute(
        "SELECT updated FROM hexgate_sessions WHERE session = ? AND owner = ? AND app = ?",
        (digest(session), digest(user), digest(app, tenant)),
    ).fetchone()
    return float(row[0]) if row else 0.0


def forget_sessions(tx: Transaction, before: float) -> None:
    """Delete idle sessions' state. A flagged one stays, as its conversation may still be taken up again."""
    tx.execute("DELETE FROM hexgate_sessions WHERE updated < ? AND flagged = 0", (before,))


def baseline(tx: Transaction, agent: str, roles: str) -> str | None:
    return _body(tx, "hexgate_baselines WHERE agent = ? AND roles = ?", agent, roles)


def put_baseline(tx: Transaction, agent: str, roles: str, body: str) -> None:
    tx.execute(
        "INSERT INTO hexgate_baselines VALUES (?, ?, ?) ON CONFLICT (agent, roles) DO UPDATE SET body = excluded.body",
        (agent, roles, body),
    )


def delete_baselines(tx: Transaction, agent: str) -> int:
    return int(tx.execute("DELETE FROM hexgate_baselines WHERE agent = ?", (agent,)).rowcount)


def topology(tx: Transaction, hash: str) -> str | None:
    return _body(tx, "hexgate_topologies WHERE hash = ?", hash)


def add_topology(tx: Transaction, hash: str, body: str) -> bool:
    """Returns whether it is new."""
    return bool(
        tx.execute(
            "INSERT INTO hexgate_topologies VALUES (?, ?) ON CONFLICT DO NOTHING", (hash, body)
        ).rowcount
    )


def _body(tx: Transaction, rows: str, *parameters: str) -> str | None:
    row = tx.execute(f"SELECT body FROM {rows}", parameters).fetchone()
    return row[0] if row else None
