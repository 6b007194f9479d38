"""`hexgate learn`."""

from pathlib import Path
from typing import Any

import click

from hexgate.analysis.learn import learn
from hexgate.cli.output import json_option, print_json
from hexgate.cli.policies import PATH, create_files
from hexgate.cli.traffic import agent_of, decisions, traffic_options
from hexgate.runtime.text import visible


@click.command("learn", epilog="Example: hexgate learn --since 7d --output policies/devops_agent.yaml")
@click.option("--output", "-o", type=PATH, help="A new file, in place of standard output.")
@traffic_options
@json_option
def command(output: Path | None, agent: str | None, as_json: bool, **which: Any) -> None:
    """Draft a least-privilege policy from the calls in the audit log. Shadow mode gathers them with no policy."""
    draft = learn(decisions(agent or agent_of(output, which), **which))
    if output:
        create_files({output: draft.text})
    if draft.agents[1:]:
        message = f"This draft mixes the calls of {', '.join(draft.agents)}. To keep to one, use --agent."
        click.echo(visible(message), err=True)
    if as_json:
        print_json(
            {"policy": draft.text, "calls": draft.calls, "agents": draft.agents, "left_out": draft.left_out}
        )
    elif output:
        click.echo(visible(f"Wrote {output} from {draft.calls} calls. Read it before you enforce it."))
    else:
        click.echo(draft.text.encode(), nl=False)
