"""Questions about past calls, answered from the index at a cost that does not grow with the log."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from hexgate.audit.lines import record_id
from hexgate.audit.reading import Record, parse
from hexgate.runtime import UsageError
from hexgate.runtime.tenants import from_column, to_column
from hexgate.server import index_sql
from hexgate.server.index_sql import Entry
from hexgate.server.indexing import (
    END_OF_TIME,
    FINDING,
    OUTCOMES,
    PERIODS,
    Period,
    moment,
    seconds,
    term,
)
from hexgate.server.query import instant, number
from hexgate.store import Store, Transaction

FIELDS = ("agent", "tool", "user", "session")
MAX_PAGE = 500
# Counts are kept by agent and tool. A chart of one user, session or tenant counts at most this many decisions.
MAX_COUNTED = 2000
RECENT_DECISIONS = 1000
_ALLOWED = OUTCOMES.index("allow")
_MOST_REFUSED = 6


@dataclass(frozen=True)
class Filter:
    equal: Mapping[str, str] = field(default_factory=dict)
    outcomes: Sequence[int] = range(len(OUTCOMES))
    since: int = 0
    before: int = END_OF_TIME

    @classmethod
    def parse(cls, given: Mapping[str, str], tenant: str | None = None) -> Filter:
        """From a query string. `before` is the cursor that an earlier page gave."""
        outcome = given.get("outcome")
        if outcome and outcome not in OUTCOMES:
            raise UsageError(f"outcome is one of {', '.join(OUTCOMES)}")
        since, until = instant(given, "since"), instant(given, "until")
        return cls(
            {name: term(given[name]) for name in FIELDS if given.get(name)}
            | ({"tenant": to_column(tenant)} if tenant else {}),
            [OUTCOMES.index(outcome)] if outcome else cls.outcomes,
            moment(since) if since else 0,
            min(moment(until) if until else END_OF_TIME, _cursor(given)),
        )


class Page(NamedTuple):
    """Records, each with its `id`, and for a call that ran its `end`. `next` is the cursor for older ones."""

    records: list[Record]
    next: str | None


@dataclass(frozen=True)
class Activity:
    """Counts in the order of `OUTCOMES`: for each step's start, and for the tools that were refused most."""

    period: str
    steps: Mapping[int, Sequence[int]]
    refused: Sequence[tuple[str, Sequence[int]]]
    partial: bool

    @property
    def totals(self) -> list[int]:
        return [sum(column) for column in zip(*self.steps.values(), strict=True)]


@dataclass
class SessionSummary:
    """`counts` has each outcome, and then the findings."""

    user: str
    session: str
    tenant: str | None
    last: int
    agents: list[str] = field(default_factory=list)
    counts: list[int] = field(default_factory=lambda: [0] * (FINDING + 1))


class History:
    def __init__(self, store: Store) -> None:
        self._store = store

    def decisions(self, wanted: Filter, size: int) -> Page:
        """Newest first."""
        return self._store.read(lambda tx: _page(tx, _newest(tx, wanted, size + 1), size))

    def timeline(
        self, user: str, session: str, given: Mapping[str, str], size: int, tenant: str | None = None
    ) -> Page:
        """A session's latest records of every kind, oldest first. `given` is the query string.

        With no `tenant`, it is the session of a caller who had none.
        """
        before = _cursor(given)

        def work(tx: Transaction) -> Page:
            return _page(
                tx,
                index_sql.in_session(tx, term(user), term(session), to_column(tenant), before, size + 1),
                size,
            )

        found, cursor = self._store.read(work)
        return Page([each for each in reversed(found) if each["kind"] != "outcome"], cursor)

    def with_end(self, record: Record) -> Record:
        return self._store.read(lambda tx: _with_ends(tx, [record]))[0]

    def sessions(self, wanted: Filter, *, findings_only: bool) -> list[SessionSummary]:
        """The sessions of the latest `RECENT_DECISIONS` that match, the most recently active first."""
        wanted = replace(wanted, outcomes=[FINDING] if findings_only else [*wanted.outcomes, FINDING])
        found: dict[tuple[str, str, str | None], SessionSummary] = {}
        for entry in self._store.read(lambda tx: _newest(tx, wanted, RECENT_DECISIONS)):
            key = (entry.user, entry.session, from_column(entry.tenant))
            summary = found.get(key) or found.setdefault(key, SessionSummary(*key, seconds(entry.moment)))
            summary.counts[entry.outcome or 0] += 1
            if entry.agent and entry.agent not in summary.agents:
                summary.agents.insert(0, entry.agent)
        return list(found.values())

    def activity(self, wanted: Filter, period: str | None) -> Activity:
        """With no `period`, the shortest that holds all the recent decisions."""
        if period and period not in PERIODS:
            raise UsageError(f"period is one of {', '.join(PERIODS)}")
        return self._store.read(lambda tx: _activity(tx, wanted, period or _fitting(tx, wanted), time.time()))


def _cursor(given: Mapping[str, str]) -> int:
    return number(given, "before", END_OF_TIME, END_OF_TIME)


def _newest(tx: Transaction, wanted: Filter, limit: int) -> list[Entry]:
    found: list[Entry] = []
    for outcome in wanted.outcomes:
        since = found[-1].moment if len(found) == limit else wanted.since
        found += index_sql.decisions(tx, outcome, wanted.equal, since, wanted.before, limit)
        found = sorted(found, key=lambda entry: -entry.moment)[:limit]
    return found


def _page(tx: Transaction, entries: Sequence[Entry], size: int) -> Page:
    found = _records(tx, [entry.position for entry in entries[:size]])
    return Page(_with_ends(tx, found), str(entries[size - 1].moment) if len(entries) > size else None)


def _records(tx: Transaction, positions: Sequence[int]) -> list[Record]:
    lines = index_sql.lines(tx, positions)
    found = filter(None, (parse(lines.get(position, "")) for position in positions))
    return [record | {"id": record_id(record)} for record, _ in found]


def _with_ends(tx: Transaction, found: list[Record]) -> list[Record]:
    decisions = {term(record["id"]): record for record in found if record["kind"] == "decision"}
    for end in _records(tx, index_sql.ends_of(tx, list(decisions))):
        decisions.get(term(end.get("decision")), {})["end"] = end
    return found


def _fitting(tx: Transaction, wanted: Filter) -> str:
    now = time.time()
    tenant = {name: value for name, value in wanted.equal.items() if name == "tenant"}
    for name, period in PERIODS.items():
        earlier = Filter(tenant, before=moment(datetime.fromtimestamp(period.start(now), UTC)))
        if not _newest(tx, earlier, 1):
            return name
    return name


def _activity(tx: Transaction, wanted: Filter, name: str, now: float) -> Activity:
    period = PERIODS[name]
    start, partial = period.start(now), False
    if wanted.equal.keys() <= {"agent", "tool"}:
        by_step, by_tool = (
            index_sql.counts(tx, period.step, start, wanted.equal, by) for by in ("start", "tool")
        )
    else:
        since = moment(datetime.fromtimestamp(start, UTC))
        entries = _newest(tx, Filter(wanted.equal, wanted.outcomes, since), MAX_COUNTED)
        by_step, by_tool = _counted(entries, period)
        partial = len(entries) == MAX_COUNTED
    steps, tools = _columns(by_step, wanted), _columns(by_tool, wanted)
    refusals = Counter({tool: sum(counts) - counts[_ALLOWED] for tool, counts in sorted(tools.items())})
    return Activity(
        name,
        {at: steps[at] for at in range(start, start + period.step * period.steps, period.step)},
        [(tool, tools[tool]) for tool, amount in refusals.most_common(_MOST_REFUSED) if amount > 0],
        partial,
    )


def _counted(entries: Sequence[Entry], period: Period) -> tuple[list[Any], list[Any]]:
    steps = Counter((seconds(each.moment) // period.step * period.step, each.outcome) for each in entries)
    tools = Counter((each.tool, each.outcome) for each in entries)
    return [(*key, n) for key, n in steps.items()], [(*key, n) for key, n in tools.items()]


def _columns(rows: Iterable[tuple[Any, int, int]], wanted: Filter) -> dict[Any, list[int]]:
    table: dict[Any, list[int]] = defaultdict(lambda: [0] * len(OUTCOMES))
    for key, outcome, amount in rows:
        if outcome in wanted.outcomes:
            table[key][outcome] = amount
    return table
