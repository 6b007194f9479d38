"""How the commands that read a policy are told which one, and which agent."""

import os
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path

import click

from hexgate.analysis.locating import find_policies
from hexgate.analysis.surface import Surface
from hexgate.policy import PolicySet, load_policy_set
from hexgate.policy.load.discovery import configured_policy
from hexgate.runtime import UsageError
from hexgate.runtime.settings import setting

PATH = click.Path(path_type=Path)
policy_argument = click.argument("policy", type=PATH, required=False)
agent_option = click.option(
    "--agent", metavar="MODULE:AGENT", help="The agent, or an ADK agent folder. Its code is imported."
)


def policy_paths(given: Path | None, agent: str | None = None) -> list[Path]:
    if given is None and configured_policy() is None and setting("HEXGATE_API_URL"):
        click.echo("HEXGATE_API_URL is set, so runners use the server's policy. This reads files.", err=True)
    return find_policies(given, agent)


def one_policy(given: Path | None, agent: str | None = None) -> tuple[Path, PolicySet]:
    path, *others = policy_paths(given, agent)
    if others:
        names = ", ".join(map(str, (path, *others)))
        raise UsageError(f"there are several policies here, so name one of them: {names}")
    return path, load_policy_set(path)


def read_agent(target: str) -> Surface:
    """Import the agent and list its tools. What its code prints stays out of the command's output."""
    from hexgate.adapters.google.describe.loading import load_agent
    from hexgate.adapters.google.surveying import survey_with_toolsets

    with redirect_stdout(sys.stderr):
        return survey_with_toolsets(load_agent(target))


def create_files(texts: Mapping[Path, str]) -> None:
    """Write all of these, or none if one exists."""
    for path in texts:
        if os.path.lexists(path):
            raise UsageError(f"{path} already exists, so nothing was written; name a new file with --output")
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
