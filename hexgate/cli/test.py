"""`hexgate test`."""

import sys
from pathlib import Path
from typing import Any

import click

from hexgate.analysis.cases import Report, load_suites, run_cases
from hexgate.analysis.locating import tested_by
from hexgate.cli.output import FINDINGS, json_option, print_json
from hexgate.cli.policies import PATH, policy_argument, policy_paths
from hexgate.policy.load.loader import TEST_SUFFIXES
from hexgate.runtime.text import visible


@click.command("test", epilog="Example: hexgate test policies/devops_agent.yaml")
@policy_argument
@click.option("--cases", type=PATH, multiple=True, help="A test file, in place of <policy>.test.yaml.")
@click.option("--require-coverage", is_flag=True, help="Exit 1 if a rule decided no case.")
@json_option
def command(policy: Path | None, cases: tuple[Path, ...], require_coverage: bool, as_json: bool) -> None:
    """Run the cases kept beside a policy, and list the rules that none of them covered."""
    if policy and policy.name.endswith(TEST_SUFFIXES):
        policy, cases = tested_by(policy), (policy, *cases)
    reports = {path: run_cases(*suite) for path, suite in load_suites(policy_paths(policy), cases).items()}
    if as_json:
        print_json(_as_data(reports))
    else:
        for path, report in reports.items():
            _print(path, report)
    if any(report.failures or (require_coverage and report.uncovered) for report in reports.values()):
        sys.exit(FINDINGS)


def _as_data(reports: dict[Path, Report]) -> dict[str, Any]:
    results = [result for report in reports.values() for result in report.results]
    return {
        "passed": sum(result.passed for result in results),
        "failed": sum(not result.passed for result in results),
        "cases": [result.as_data() for result in results],
        "uncovered": [
            {"file": span.file, "line": span.line, "rule": text}
            for report in reports.values()
            for span, text in report.uncovered.items()
        ],
    }


def _print(path: Path, report: Report) -> None:
    failures = report.failures
    for result in failures:
        click.echo(f"{click.style('FAILED', fg='red')} {result}")
    for span, text in report.uncovered.items():
        click.echo(visible(f"not covered: {span.file}:{span.line}: {text}"))
    counts = f"{len(report.results) - len(failures)} passed, {len(failures)} failed"
    click.echo(visible(f"{path}: {counts}, {len(report.uncovered)} not covered"))
