"""What every command prints with. Text from policies, models and users never reaches the terminal raw."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

import click

from hexgate.runtime.text import visible

FINDINGS = 1
COULD_NOT_RUN = 2

_COLOURS = {"allow": "green", "deny": "red", "approval_required": "yellow"}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def lines(text: str) -> str:
    """Text of several lines, with all else that could steer a terminal escaped."""
    return "\n".join(map(visible, text.split("\n")))


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=str))


def coloured(outcome: str) -> str:
    """An outcome in its colour, which `click.echo` drops when the output is not a terminal."""
    colour = _COLOURS.get(outcome.strip())
    return click.style(outcome, fg=colour) if colour else outcome


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%SZ")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. Nothing is cut or wrapped, so the output can be searched."""
    cells = [[visible("-" if cell is None else str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [min(48, max(map(len, column))) for column in zip(*cells, strict=True)]
    widths[-1] = 0
    text = [
        "  ".join(coloured(cell.ljust(width)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    ]
    click.echo("\n".join([click.style(text[0], bold=True), *text[1:]]))


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A progress bar on standard error, if that is a terminal. Call the result with each amount done."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.advance(task, done)


def print_with_tenants(
    headings: Sequence[str], rows: Iterable[Sequence[object]], tenants: Sequence[str | None]
) -> None:
    """A table that ends in a column of tenants, if any of its rows has one."""
    if any(tenants):
        headings, rows = (
            (*headings, "TENANT"),
            [(*row, each) for row, each in zip(rows, tenants, strict=True)],
        )
    print_table(headings, rows)
