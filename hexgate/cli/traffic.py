"""How `learn` and `replay` are told which recorded calls to read."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from hexgate.analysis.locating import FOLDER
from hexgate.analysis.traffic import Record, exported, root_of
from hexgate.audit.reading import Query, find, time_of
from hexgate.cli.output import progress
from hexgate.cli.settings import MOMENT
from hexgate.store import open_store

_PROGRESS_STEP = 4096
_OPTIONS = (
    click.option("--agent", metavar="NAME", help="Only the runs of this root agent."),
    click.option("--since", type=MOMENT, help="A UTC time, or an age such as 7d."),
    click.option("--until", type=MOMENT),
    click.option(
        "--from",
        "export",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A file from `hexgate audit export`, in place of the store.",
    ),
)


def traffic_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def agent_of(policy: Path | None, which: Mapping[str, Any]) -> str | None:
    """The agent that `policies/<name>.yaml` is for, if the log has any of its calls."""
    if policy is None or policy.parent.name != FOLDER.name:
        return None
    with closing(decisions(policy.stem, **which)) as own:
        return next((policy.stem for _ in own), None)


def topologies(export: Path | None) -> Iterator[Record]:
    if export:
        return exported(export, "topology")
    return find(open_store(create=False), Query({"kind": "topology"}))


def decisions(
    agent: str | None, since: datetime | None, until: datetime | None, export: Path | None
) -> Generator[Record, None, None]:
    records: Iterator[Record]
    query = Query({"kind": "decision"}, since, until)
    if export is None:
        records = find(open_store(create=False), query)
    else:
        records = (record for record in exported(export, "decision") if query.covers(time_of(record)))
    with progress("Reading the log") as advance:
        for number, record in enumerate(records, 1):
            if number % _PROGRESS_STEP == 0:
                advance(_PROGRESS_STEP)
            if agent is None or root_of(record) == agent:
                yield record
