"""The audit log's rows. A record's position is its chain's number and its own, packed into one integer."""

from collections.abc import Sequence
from typing import NamedTuple

from hexgate.store import Transaction

_SEQ_BITS = 40
MAX_SEQ = (1 << _SEQ_BITS) - 1
_CHART_SECONDS = 31 * 86_400
_MOMENTS_IN_SECOND = 1024 * 1_000_000
_FIND = {"sqlite": "instr", "postgres": "strpos"}
_ROW = "INTO hexgate_records SELECT ?, ?, ? FROM hexgate_chains WHERE number = ? AND sealed < ?"
# For a statement that could fail half way, SQLite first copies each page that it changes.
ADD = {"sqlite": f"INSERT OR IGNORE {_ROW}", "postgres": f"INSERT {_ROW} ON CONFLICT DO NOTHING"}
# Whoever can write a SQLite file can put a value of any type in any column.
_CHAINS = (
    "SELECT number, CAST(name AS TEXT), CAST(sealed AS BIGINT), CAST(head AS TEXT), CAST(tag AS TEXT)"
    " FROM hexgate_chains"
)


class ChainRow(NamedTuple):
    number: int
    name: str
    sealed: int
    head: str
    tag: str


class RecordRow(NamedTuple):
    seq: int
    line: str
    tag: str


def chains(tx: Transaction) -> list[ChainRow]:
    return sorted(map(ChainRow._make, tx.execute(_CHAINS).fetchall()), key=lambda row: row.name)


def chain(tx: Transaction, name: str) -> ChainRow | None:
    row = tx.execute(f"{_CHAINS} WHERE name = ?", (name,)).fetchone()
    return ChainRow._make(row) if row else None


def add_chain(tx: Transaction, row: ChainRow) -> None:
    tx.execute("INSERT INTO hexgate_chains VALUES (?, ?, ?, ?, ?)", row)


def move_head(tx: Transaction, row: ChainRow) -> None:
    """Replace a chain's head, unless it is already further on."""
    tx.execute(
        "UPDATE hexgate_chains SET sealed = ?, head = ?, tag = ? WHERE number = ? AND sealed < ?",
        (row.sealed, row.head, row.tag, row.number, row.sealed),
    )


def add(tx: Transaction, number: int, seq: int, line: str, tag: str) -> bool:
    """False if the chain is gone, or if its place is taken or was once: a pruned record lies under the head."""
    return bool(tx.execute(ADD[tx.dialect], (number << _SEQ_BITS | seq, line, tag, number, seq)).rowcount)


def tag_at(tx: Transaction, number: int, seq: int) -> str | None:
    sql = "SELECT tag FROM hexgate_records WHERE position = ?"
    row = tx.execute(sql, (number << _SEQ_BITS | seq,)).fetchone()
    return row[0] if row else None


def page(
    tx: Transaction,
    number: int,
    first: int = 1,
    last: int = MAX_SEQ,
    *,
    size: int,
    newest_first: bool = False,
    containing: Sequence[str] = (),
    seconds: tuple[str, str] | None = None,
) -> list[tuple[int, str, str]]:
    """Up to `size` rows of one chain, with the fields of `RecordRow`, from those numbered `first` to `last`.

    `seconds` are the first and the last that a record's time may fall in, as `2027-01-31T23:59:59`.
    """
    base, find = number << _SEQ_BITS, _FIND[tx.dialect]
    narrowed = f" AND {find}(line, ?) > 0" * len(containing)
    if seconds:
        narrowed += f""" AND substr(line, {find}(line, '"time":"') + 8, 19) BETWEEN ? AND ?"""
    rows: list[tuple[int, str, str]] = tx.execute(
        "SELECT position - ?, CAST(line AS TEXT), tag FROM hexgate_records WHERE position BETWEEN ? AND ?"
        f"{narrowed} ORDER BY position {'DESC' * newest_first} LIMIT ?",
        (base, base + first, base + last, *containing, *(seconds or ()), size),
    ).fetchall()
    return rows


def last(tx: Transaction, number: int) -> RecordRow | None:
    return next(map(RecordRow._make, page(tx, number, size=1, newest_first=True)), None)


def chain_ends(tx: Transaction) -> list[tuple[ChainRow, RecordRow | None]]:
    return [(row, last(tx, row.number)) for row in chains(tx)]


def delete_index(tx: Transaction, number: int, last: int, now: float) -> int:
    """Delete some of the console's entries for pruned records, as no server may ever run again to do it.

    Those that its charts still count are left to the server, which also lowers the counts.
    """
    tx.lock("index")
    cursor = tx.execute(
        "DELETE FROM hexgate_index WHERE position IN"
        " (SELECT position FROM hexgate_index WHERE position BETWEEN ? AND ? AND moment < ? LIMIT 1000)",
        (number << _SEQ_BITS, number << _SEQ_BITS | last, int(now - _CHART_SECONDS) * _MOMENTS_IN_SECOND),
    )
    return int(cursor.rowcount)


def delete(tx: Transaction, number: int, first: int, last: int) -> int:
    base = number << _SEQ_BITS
    cursor = tx.execute(
        "DELETE FROM hexgate_records WHERE position BETWEEN ? AND ?", (base + first, base + last)
    )
    return int(cursor.rowcount)
