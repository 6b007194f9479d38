"""`hexgate check`."""

import sys
from pathlib import Path

import click

from hexgate.analysis.check import blind_spots, check
from hexgate.analysis.findings import Finding
from hexgate.analysis.locating import tested_by
from hexgate.analysis.surface import Surface
from hexgate.cli.output import FINDINGS, json_option, print_json
from hexgate.cli.policies import PATH, agent_option, policy_paths, read_agent
from hexgate.policy import PolicyError, load_policy_set
from hexgate.policy.load.loader import TEST_SUFFIXES
from hexgate.runtime.text import visible


@click.command("check", epilog="Example: hexgate check policies/devops_agent.yaml --agent devops:root_agent")
@click.argument("policies", type=PATH, nargs=-1, metavar="[POLICY]...")
@agent_option
@click.option("--ignore", multiple=True, metavar="CODE", help="Leave out a kind of warning, such as no-rule.")
@json_option
def command(policies: tuple[Path, ...], agent: str | None, ignore: tuple[str, ...], as_json: bool) -> None:
    """Find faults in a policy and, with --agent, against the real tools. Exits 1 if there are any."""
    surface = read_agent(agent) if agent else None
    # A shell's `policies/*.yaml` also gives the test files, each of which stands for its policy.
    named: list[Path | None] = [
        tested_by(path) if path.name.endswith(TEST_SUFFIXES) else path for path in policies
    ]
    name = surface.name if surface else None
    paths = list(dict.fromkeys(path for given in named or [None] for path in policy_paths(given, name)))
    found = [finding for path in paths for finding in _findings(path, surface)]
    findings = [each for each in found if each.fault.severity == "error" or each.code not in ignore]
    notes = blind_spots(surface) if surface else []
    if as_json:
        print_json({"policies": paths, "findings": [each.as_data() for each in findings], "notes": notes})
    else:
        for finding in findings:
            click.echo(f"{finding}\n")
        for note in notes:
            click.echo(visible(f"note: {note}"))
        count = f"{len(findings) or 'no'} finding{'s' * (len(findings) != 1)}"
        click.echo(visible(f"{', '.join(map(str, paths))}: {count}"))
    if findings:
        sys.exit(FINDINGS)


def _findings(path: Path, surface: Surface | None) -> list[Finding]:
    try:
        return check(load_policy_set(path), surface)
    except PolicyError as error:
        if error.faults[0].code == "unreadable":
            raise
        return list(map(Finding, error.faults))
