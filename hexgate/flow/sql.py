"""What sessions have read. A scope has one head, and a mark, which is a keyed hash, for each value."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeVar

from hexgate.store import Transaction

T = TypeVar("T")

_ROWS_AT_ONCE = 300
_SCOPES_AT_ONCE = 20


def head(tx: Transaction, scope: str) -> str | None:
    row = tx.execute("SELECT body FROM hexgate_flow_heads WHERE scope = ?", (scope,)).fetchone()
    return row[0] if row else None


def put_head(tx: Transaction, scope: str, body: str, used: float | None) -> None:
    """A scope with no time of use is never forgotten."""
    tx.execute(
        "INSERT INTO hexgate_flow_heads VALUES (?, ?, ?)"
        " ON CONFLICT (scope) DO UPDATE SET used = excluded.used, body = excluded.body",
        (scope, used, body),
    )


def add_marks(tx: Transaction, scope: str, origins: Mapping[str, str]) -> None:
    """A mark that is there already keeps its first origin."""
    for rows in _batches(sorted(origins.items())):
        tx.execute(
            f"INSERT INTO hexgate_flow_marks VALUES {', '.join(['(?, ?, ?)'] * len(rows))} ON CONFLICT DO NOTHING",
            [field for row in rows for field in (scope, *row)],
        )


def find_marks(tx: Transaction, scope: str, marks: Collection[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for some in _batches(list(marks)):
        places = ", ".join("?" * len(some))
        sql = f"SELECT mark, origin FROM hexgate_flow_marks WHERE scope = ? AND mark IN ({places})"
        found.update(tx.execute(sql, (scope, *some)).fetchall())
    return found


def forget_some(tx: Transaction, before: float) -> int:
    """Delete a few of the scopes that were last used before then, each whole. Gives how many there were."""
    sql = "SELECT scope FROM hexgate_flow_heads WHERE used < ? ORDER BY used LIMIT ?"
    scopes = sorted(row[0] for row in tx.execute(sql, (before, _SCOPES_AT_ONCE)).fetchall())
    for scope in scopes:
        tx.lock(scope)
        if tx.execute(
            "DELETE FROM hexgate_flow_heads WHERE scope = ? AND used < ?", (scope, before)
        ).rowcount:
            tx.execute("DELETE FROM hexgate_flow_marks WHERE scope = ?", (scope,))
    return len(scopes)


def heads_holding(tx: Transaction, text: str, after: str) -> list[str]:
    """A page of the scopes whose head has this text in it."""
    sql = "SELECT scope FROM hexgate_flow_heads WHERE scope > ? AND body LIKE ? ORDER BY scope LIMIT ?"
    return [scope for (scope,) in tx.execute(sql, (after, f"%{text}%", _SCOPES_AT_ONCE)).fetchall()]


def replace_body(tx: Transaction, scope: str, body: str) -> None:
    tx.execute("UPDATE hexgate_flow_heads SET body = ? WHERE scope = ?", (body, scope))


def keep_only(tx: Transaction, scope: str, marks: Collection[str]) -> bool:
    """Delete the scope's other marks. Gives whether any of those had an origin."""
    others = f"FROM hexgate_flow_marks WHERE scope = ? AND mark NOT IN ({', '.join('?' * len(marks))})"
    had_origin = tx.execute(f"SELECT 1 {others} AND origin != '' LIMIT 1", (scope, *marks)).fetchall()
    tx.execute(f"DELETE {others}", (scope, *marks))
    return bool(had_origin)


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _ROWS_AT_ONCE] for start in range(0, len(items), _ROWS_AT_ONCE))
