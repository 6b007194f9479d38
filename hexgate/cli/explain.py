"""`hexgate explain`."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from hexgate.analysis.calls import SOMEONE, make_call, read_value
from hexgate.analysis.explain import Step, explain
from hexgate.cli.output import coloured, json_option, print_json
from hexgate.cli.policies import PATH, one_policy
from hexgate.cli.settings import tenant_option
from hexgate.policy import PolicySet
from hexgate.policy.faults import quoted, suggest
from hexgate.policy.names import KINDS
from hexgate.runtime.text import visible

_TRUTH = {True: "true", False: "false", None: "unknown"}
_SHOWN_CHARACTERS = 200


@click.command(
    "explain", epilog="Example: hexgate explain --role operator scale_deployment replicas=30 env=prod"
)
@click.argument("words", nargs=-1, required=True, metavar="[POLICY] TOOL [NAME=VALUE]...")
@click.option("--policy", type=PATH, help="The default is the one that a runner would find.")
@click.option("--role", "roles", multiple=True, help="A role of the caller. Repeat it for several.")
@click.option("--user", default=SOMEONE, help="The caller's id.")
@tenant_option("The caller's tenant.")
@click.option("--attribute", "attributes", multiple=True, metavar="NAME=VALUE", help="Read as ctx.NAME.")
@click.option("--agent", metavar="NAME", help="The calling agent.")
@click.option("--fact", "facts", multiple=True, metavar="NAME=VALUE", help="Such as run.tool_calls=3.")
@click.option("--kind", type=click.Choice(KINDS), help="What the tool is, where its name alone does not say.")
@json_option
def command(
    words: tuple[str, ...],
    policy: Path | None,
    roles: tuple[str, ...],
    user: str,
    tenant: str | None,
    attributes: tuple[str, ...],
    agent: str | None,
    facts: tuple[str, ...],
    kind: str | None,
    as_json: bool,
) -> None:
    """Show how one call is decided, as the first of a fresh run. A value is JSON, or else text."""
    names_file = words[0].endswith((".yaml", ".yml")) or os.path.exists(words[0])
    if policy is None and words[1:] and "=" not in words[1] and names_file:
        policy, words = Path(words[0]), words[1:]
    loaded = one_policy(policy, agent)[1]
    call = make_call(
        loaded,
        words[0],
        _assignments(words[1:]),
        roles=roles,
        user=user,
        tenant=tenant,
        attributes=_assignments(attributes),
        agent=agent,
        facts=_assignments(facts),
        kind=kind,
    )
    explanation = explain(loaded, call)
    if as_json:
        print_json(explanation.as_data())
        return
    decision = explanation.decision
    place = f" ({decision.rule})" if decision.rule else ""
    click.echo(f"{coloured(decision.outcome)}: {visible(decision.reason + place)}")
    for role in roles:
        if role not in loaded.roles:
            click.echo(visible(f"The policy has no role {quoted(role)}; {suggest(role, loaded.roles)}."))
    if note := _unknown_tool(loaded, call.tool) if not decision.allowed else None:
        click.echo(visible(note))
    for name in (*call.args, *call.caller.attributes):
        if "." in name:
            outer, _, inner = name.partition(".")
            example = f"{outer}='{{{json.dumps(inner)}: ...}}'"
            click.echo(
                visible(f"{quoted(name)} is read as one name. Write a nested value as JSON: {example}")
            )
    for top in explanation.steps:
        click.echo()
        for depth, step in top.walk():
            _print_step(step, "  " * depth)


def _unknown_tool(policy: PolicySet, tool: str) -> str | None:
    roles = policy.tree.roles.values()
    names = dict.fromkeys(name for role in roles for name in role.rules)
    if not names or policy.forbids_for(tool) or any(policy.rules_for(role, tool) for role in roles):
        return None
    return f"No role has a rule for {quoted(tool)}; {suggest(tool, names)}."


def _assignments(words: Iterable[str]) -> dict[str, Any]:
    found = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not name or not equals or name in found:
            raise click.UsageError(visible(f"write each name once, as NAME=VALUE; found {quoted(word)}"))
        found[name] = read_value(text)
    return found


def _print_step(step: Step, indent: str) -> None:
    text = step.text if step.kind == "constraint" else f"{step.kind} {step.text}"
    truth = "" if step.kind in ("role", "rule", "hide") else f": {_TRUTH[step.holds]}"
    click.echo(visible(f"{indent}{text}{truth}  ({step.span.file}:{step.span.line})"))
    for path, value in step.values.items():
        shown = json.dumps(value, ensure_ascii=False, default=str)
        more = "..." if shown[_SHOWN_CHARACTERS:] else ""
        click.echo(visible(f"{indent}  {path} = {shown[:_SHOWN_CHARACTERS]}{more}"))
    for path in step.missing:
        click.echo(visible(f"{indent}  {path} is missing"))
