"""`hexgate matrix`."""

from pathlib import Path

import click

from hexgate.analysis.matrix import matrix
from hexgate.cli.output import json_option, print_json, print_table
from hexgate.cli.policies import agent_option, one_policy, policy_argument, read_agent


@click.command("matrix", epilog="Example: hexgate matrix policies/devops_agent.yaml")
@policy_argument
@agent_option
@json_option
def command(policy: Path | None, agent: str | None, as_json: bool) -> None:
    """Print roles against the policy's names or, with --agent, against the real tools."""
    surface = read_agent(agent) if agent else None
    loaded = one_policy(policy, surface.name if surface else None)[1]
    table = matrix(loaded, surface)
    if as_json:
        print_json(table.as_data())
        return
    print_table(("TOOL", *table.roles), ((tool, *row.values()) for tool, row in table.cells.items()))
    if any(cell.conditions for row in table.cells.values() for cell in row.values()):
        click.echo("\n* On conditions, which --json lists. A call that meets none is denied.")
