"""The console's index of the log. It is derived, so runners never write it and it can be rebuilt at will."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from hexgate.audit.records import MAX_SEQ
from hexgate.runtime.tenants import to_column
from hexgate.store import Transaction

_CHAIN = MAX_SEQ + 1
_ROWS_AT_ONCE = 50
_COLUMNS = {"agent": "agent", "tool": "tool", "user": "person", "session": "session", "tenant": "tenant"}
_DECIDED = "outcome IS NOT NULL"
# The filters that each index serves, narrowest first.
_INDEXES = (
    ("session",),
    ("user", "tool"),
    ("user", "agent"),
    ("user",),
    ("tenant",),
    ("tool",),
    ("agent",),
    ("outcome",),
)


class Entry(NamedTuple):
    """One record. Decisions and findings have an `outcome`, and the record of a call's end names its `decision`."""

    position: int
    moment: int
    outcome: int | None
    agent: str
    tool: str
    user: str
    session: str
    decision: str | None
    tenant: str = ""


class Progress(NamedTuple):
    """For one chain: the last record that was taken on, the records that it has, and the first with an entry."""

    chain: int
    done: int
    first: int | None
    last: int | None
    first_entry: int | None


class Gap(NamedTuple):
    """Records of a chain that were passed over, so that newer ones could be indexed first."""

    chain: int
    first: int
    last: int


# The step and start of a stretch of time, an outcome, a tool and an agent.
Counted = tuple[int, int, int, str, str]


def position(chain: int, seq: int) -> int:
    return chain * _CHAIN + seq


def progress(tx: Transaction) -> list[Progress]:
    def end(table: str, order: str) -> str:
        return (
            f"(SELECT position - number * {_CHAIN} FROM {table} WHERE position >= number * {_CHAIN}"
            f" AND position < (number + 1) * {_CHAIN} ORDER BY position {order} LIMIT 1)"
        )

    sql = (
        f"SELECT number, coalesce(seq, 0), {end('hexgate_records', 'ASC')}, {end('hexgate_records', 'DESC')},"
        f" {end('hexgate_index', 'ASC')} FROM hexgate_chains LEFT JOIN hexgate_index_ends ON chain = number"
    )
    return list(map(Progress._make, tx.execute(sql).fetchall()))


def advance(tx: Transaction, chain: int, *, was: int, to: int) -> bool:
    """Move a chain's mark on, unless another server has done so since it was read."""
    cursor = tx.execute(
        "INSERT INTO hexgate_index_ends AS old VALUES (?, ?)"
        " ON CONFLICT (chain) DO UPDATE SET seq = excluded.seq WHERE old.seq = ?",
        (chain, to, was),
    )
    return bool(cursor.rowcount)


def gaps(tx: Transaction) -> list[Gap]:
    """A gap is kept among the marks, under the negative of its first position."""
    rows = tx.execute("SELECT chain, seq FROM hexgate_index_ends WHERE chain < 0").fetchall()
    return [Gap(-key // _CHAIN, -key % _CHAIN, last) for key, last in rows]


def add_gap(tx: Transaction, gap: Gap) -> None:
    tx.execute("INSERT INTO hexgate_index_ends VALUES (?, ?)", (-position(gap.chain, gap.first), gap.last))


def remove_gap(tx: Transaction, gap: Gap) -> bool:
    """False if another server has changed it since it was read."""
    sql = "DELETE FROM hexgate_index_ends WHERE chain = ? AND seq = ?"
    return bool(tx.execute(sql, (-position(gap.chain, gap.first), gap.last)).rowcount)


def add(tx: Transaction, entries: Sequence[Entry]) -> None:
    _insert(tx, "hexgate_index", "position moment outcome agent tool person session decision tenant", entries)


def remove(tx: Transaction, chain: int, first: int, last: int) -> list[Entry]:
    span = (position(chain, first), position(chain, last))
    rows = tx.execute("SELECT * FROM hexgate_index WHERE position BETWEEN ? AND ?", span).fetchall()
    tx.execute("DELETE FROM hexgate_index WHERE position BETWEEN ? AND ?", span)
    return list(map(Entry._make, rows))


def count(tx: Transaction, amounts: Mapping[Counted, int]) -> None:
    _insert(
        tx,
        "hexgate_index_counts",
        "step start outcome tool agent amount",
        [(*what, amount) for what, amount in amounts.items()],
        " ON CONFLICT (step, start, outcome, tool, agent) DO UPDATE SET amount = old.amount + excluded.amount",
    )


def forget_counts(tx: Transaction, step: int, before: int) -> None:
    tx.execute("DELETE FROM hexgate_index_counts WHERE step = ? AND start < ?", (step, before))


def forget_zeros(tx: Transaction) -> None:
    tx.execute("DELETE FROM hexgate_index_counts WHERE amount <= 0")


def counts(
    tx: Transaction, step: int, start: int, equal: Mapping[str, str], by: str
) -> list[tuple[Any, int, int]]:
    """Totals from `start` on, for each outcome and each `start` or `tool`. `equal` names an agent or a tool."""
    rows: list[tuple[Any, int, int]] = tx.execute(
        f"SELECT {by}, outcome, CAST(sum(amount) AS BIGINT) FROM hexgate_index_counts"
        f" WHERE step = ? AND start >= ?{_matching(equal)} GROUP BY {by}, outcome",
        (step, start, *equal.values()),
    ).fetchall()
    return rows


def decisions(
    tx: Transaction, outcome: int, equal: Mapping[str, str], since: int, before: int, limit: int
) -> list[Entry]:
    """The newest decisions with this outcome and these values."""
    lead = next(names for names in _INDEXES if {"outcome", *equal}.issuperset(names))
    # SQLite keeps no statistics here, so it is told which index narrows the most.
    hint = f" INDEXED BY hexgate_index_{'_'.join(lead)}" if tx.dialect == "sqlite" else ""
    if not hint:
        # A plan that Postgres keeps for any values can walk all of a user's decisions to find one tool's.
        tx.execute("SET LOCAL plan_cache_mode = force_custom_plan")
    rows = tx.execute(
        f"SELECT * FROM hexgate_index{hint} WHERE {_DECIDED} AND outcome = ?{_matching(equal)}"
        " AND moment >= ? AND moment < ? ORDER BY moment DESC LIMIT ?",
        (outcome, *equal.values(), since, before, limit),
    ).fetchall()
    return list(map(Entry._make, rows))


def in_session(tx: Transaction, user: str, session: str, tenant: str, before: int, limit: int) -> list[Entry]:
    """A session's newest records of every kind."""
    rows = tx.execute(
        "SELECT * FROM hexgate_index WHERE session = ? AND person = ? AND tenant = ?"
        " AND moment < ? ORDER BY moment DESC LIMIT ?",
        (session, user, tenant, before, limit),
    ).fetchall()
    return list(map(Entry._make, rows))


def ends_of(tx: Transaction, decision_ids: Sequence[str]) -> list[int]:
    """The positions of the records that say how these decisions' calls ended."""
    sql = f"SELECT position FROM hexgate_index WHERE decision IN {_marks(len(decision_ids))}"
    return [each for (each,) in tx.execute(sql, decision_ids).fetchall()] if decision_ids else []


def lines(tx: Transaction, positions: Sequence[int]) -> dict[int, str]:
    sql = f"SELECT position, line FROM hexgate_records WHERE position IN {_marks(len(positions))}"
    return dict(tx.execute(sql, positions).fetchall()) if positions else {}


def waiting(tx: Transaction, now: float, tenant: str | None) -> int:
    sql = (
        "SELECT count(*) FROM hexgate_requests WHERE status = 'pending' AND expires > ? AND ? IN ('', tenant)"
    )
    return int(tx.execute(sql, (now, to_column(tenant))).fetchone()[0])


def _matching(equal: Mapping[str, str]) -> str:
    # The index of tenants leaves out the records that have none, and is used only by a query that does so too.
    return "".join(f" AND {_COLUMNS[name]} = ?" for name in equal) + " AND tenant != ''" * ("tenant" in equal)


def _marks(amount: int) -> str:
    return f"({', '.join('?' * amount)})"


def _insert(
    tx: Transaction, table: str, columns: str, rows: Sequence[Sequence[Any]], ending: str = ""
) -> None:
    if tx.dialect == "sqlite":
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            values = ", ".join(_marks(len(row)) for row in some)
            # A failure ends the transaction anyway, and saying so spares a copy of each page that is changed.
            sql = f"INSERT OR FAIL INTO {table} AS old VALUES {values}{ending}"
            tx.execute(sql, [*itertools.chain.from_iterable(some)])
        return
    # One round trip, however many rows.
    names = columns.split()
    tx.execute(
        f"INSERT INTO {table} AS old SELECT * FROM json_populate_recordset(NULL::{table}, ?::json){ending}",
        (orjson.dumps([dict(zip(names, row, strict=True)) for row in rows]).decode(),),
    )
