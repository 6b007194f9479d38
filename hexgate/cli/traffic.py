"""How `learn` and `replay` are told which recorded calls to read."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from hexgate.analysis.exports import exported, in_order_of_time
from hexgate.analysis.locating import FOLDER
from hexgate.analysis.traffic import Record, root_of
from hexgate.audit.reading import Query, find, time_of
from hexgate.cli.output import progress
from hexgate.cli.settings import FILE, MOMENT, tenant_option, with_options
from hexgate.policy.faults import quoted, suggest
from hexgate.runtime import UsageError
from hexgate.runtime.tenants import may_see, tenant_field
from hexgate.store import open_store

_PROGRESS_STEP = 4096
traffic_options = with_options(
    click.option("--agent", metavar="NAME", help="Only the runs of this root agent."),
    tenant_option("Only the calls of this tenant."),
    click.option("--since", type=MOMENT, help="A UTC time, or an age such as 7d."),
    click.option("--until", type=MOMENT),
    click.option(
        "--from",
        "export",
        type=FILE,
        help="A file from `hexgate audit export`, in place of the store.",
    ),
)


def agent_of(policy: Path | None, which: Mapping[str, Any]) -> str | None:
    """The agent that `policies/<name>.yaml` is for, if the log has any of its calls."""
    if policy is None or policy.parent.name != FOLDER.name:
        return None
    with closing(_in_period(**which)) as records:
        return policy.stem if policy.stem in map(root_of, records) else None


def topologies(export: Path | None) -> Iterator[Record]:
    if export:
        return exported(export, "topology")
    return find(open_store(create=False), Query({"kind": "topology"}))


def decisions(agent: str | None, **which: Any) -> Iterator[Record]:
    """Raises `UsageError`, which says what the log does have, if there is none."""
    agents = set()
    for record in _in_period(**which):
        agents.add(root := root_of(record))
        if agent in (None, root):
            yield record
    if not agents:
        place = which["export"] or "the log"
        whose = " of that tenant" if which.get("tenant") else ""
        raise UsageError(
            f"{place} has no calls{whose}{' in that period' * bool(which['since'] or which['until'])}"
        )
    if agent is not None and agent not in agents:
        known = sorted(map(str, agents))
        raise UsageError(f"no call is by a root agent named {quoted(agent)}; {suggest(agent, known)}")


def _in_period(
    since: datetime | None,
    until: datetime | None,
    export: Path | None,
    *,
    tenant: str | None = None,
    ordered: bool = False,
) -> Generator[Record, None, None]:
    records: Iterator[Record]
    query = Query({"kind": "decision", **tenant_field(tenant)}, since, until)
    if export is None:
        records = find(open_store(create=False), query)
    else:
        read = in_order_of_time if ordered else exported
        records = (
            record
            for record in read(export, "decision")
            if query.covers(time_of(record)) and may_see(tenant, record.get("tenant"))
        )
    with progress("Reading the log") as advance:
        for number, record in enumerate(records, 1):
            if number % _PROGRESS_STEP == 0:
                advance(_PROGRESS_STEP)
            yield record
