"""Tokens' rows. A token is known only by its hash. A browser's session has the id of the token that opened it."""

from hexgate.store import Transaction

_LIVE = "SELECT body FROM hexgate_tokens WHERE purpose = ? AND (expires IS NULL OR expires > ?)"


def add(tx: Transaction, digest: str, id: str, purpose: str, expires: float | None, body: str) -> None:
    tx.execute("INSERT INTO hexgate_tokens VALUES (?, ?, ?, ?, ?)", (digest, id, purpose, expires, body))


def get(tx: Transaction, digest: str, purpose: str, now: float) -> str | None:
    row = tx.execute(f"{_LIVE} AND digest = ?", (purpose, now, digest)).fetchone()
    return row[0] if row else None


def live(tx: Transaction, purpose: str, now: float) -> list[str]:
    return [body for (body,) in tx.execute(_LIVE, (purpose, now)).fetchall()]


def remove(tx: Transaction, digest: str) -> bool:
    return bool(tx.execute("DELETE FROM hexgate_tokens WHERE digest = ?", (digest,)).rowcount)


def remove_all(tx: Transaction, id: str) -> None:
    tx.execute("DELETE FROM hexgate_tokens WHERE id = ?", (id,))


def remove_expired(tx: Transaction, now: float) -> None:
    tx.execute("DELETE FROM hexgate_tokens WHERE expires <= ?", (now,))
