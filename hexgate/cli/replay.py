"""`hexgate replay`."""

import sys
from pathlib import Path
from typing import Any

import click

from hexgate.analysis.replay import Replay, replay
from hexgate.analysis.traffic import agent_tools
from hexgate.audit.lines import record_id
from hexgate.cli.output import FINDINGS, json_option, print_json, print_table
from hexgate.cli.policies import PATH, one_policy
from hexgate.cli.traffic import agent_of, decisions, topologies, traffic_options
from hexgate.policy.names import AGENT_TOOL
from hexgate.runtime import UsageError
from hexgate.runtime.text import visible


@click.command("replay", epilog="Example: hexgate replay policies/devops_agent.yaml --since 7d")
@click.argument("new", type=PATH, required=False)
@traffic_options
@json_option
def command(new: Path | None, agent: str | None, as_json: bool, **which: Any) -> None:
    """Show which recorded calls the policy NEW would treat differently. Exits 1 if any would, or might."""
    path, policy = one_policy(new, agent)
    agent = agent or agent_of(path, which)
    agents = agent_tools(topologies(which["export"])) if AGENT_TOOL in policy.tree.gates else ()
    result = replay(policy, decisions(agent, ordered=True, **which), agents)
    if not result.replayed:
        raise UsageError("a ban or a guard refused each of these calls, so there is nothing to replay")
    if as_json:
        print_json({"agent": agent, **result.as_data()})
    else:
        _print(result, agent)
    if result.changes:
        sys.exit(FINDINGS)


def _print(result: Replay, agent: str | None) -> None:
    rows = []
    for change, calls in result.changes.most_common():
        why = change.reason + (f" ({change.rule})" if change.rule else "")
        roles, first = ", ".join(change.roles) or None, record_id(result.examples[change])
        rows.append((calls, change.tool, roles, change.old, change.new or "undecidable", first, why))
    if rows:
        print_table(("CALLS", "TOOL", "ROLES", "OLD", "NEW", "FIRST", "WHY"), rows)
        click.echo()
    counts = f"{result.changed} would change, {result.undecidable} undecidable"
    click.echo(visible(f"Replayed {result.replayed} calls{f' of {agent}' if agent else ''}: {counts}."))
    if result.skipped:
        click.echo(f"Left out {result.skipped} that a ban or a guard refused.")
