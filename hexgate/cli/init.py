"""`hexgate init`."""

import os
import shlex
from pathlib import Path

import click

from hexgate.analysis.check import blind_spots
from hexgate.analysis.locating import FOLDER
from hexgate.analysis.starter import starter
from hexgate.cli.output import json_option, print_json
from hexgate.cli.policies import PATH, create_files, read_agent
from hexgate.policy.load.discovery import configured_policy, conventional_policy
from hexgate.policy.load.loader import TEST_SUFFIXES
from hexgate.runtime import UsageError
from hexgate.runtime.text import visible


@click.command("init", epilog="Example: hexgate init my_app.agent:root_agent")
@click.argument("agent", metavar="MODULE:AGENT")
@click.option("--output", "-o", type=PATH, help="The policy's file. The default is where a runner will look.")
@json_option
def command(agent: str, output: Path | None, as_json: bool) -> None:
    """Write a deny-by-default policy, and its tests, from the tools of an agent or an ADK agent folder.

    The agent's code is imported. No file is overwritten.
    """
    surface = read_agent(agent)
    path = output or configured_policy()
    if path is None and (found := conventional_policy(surface.name)):
        # A file of the agent's own would take over from `policy.yaml` at the next start.
        found = found if os.path.lexists(found) else found.with_suffix(".yml")
        raise UsageError(f"{found} already exists, so nothing was written; name a new file with --output")
    path = path or FOLDER / f"{surface.name}.yaml"
    tests, written = path.with_name(path.stem + TEST_SUFFIXES[0]), starter(surface)
    create_files({path: written.policy, tests: written.tests})
    names, notes = [tool.name for tool in surface.ruled], blind_spots(surface)
    if as_json:
        print_json({"policy": path, "tests": tests, "tools": names, "notes": notes})
        return
    click.echo(visible(f"Wrote {path}, which denies each tool ({len(names)} found), and {tests}."))
    for note in notes:
        click.echo(visible(f"note: {note}"))
    check = shlex.join(["hexgate", "check", str(path), "--agent", agent])
    click.echo(visible(f"Open the tools that callers need, and then run: {check}"))
