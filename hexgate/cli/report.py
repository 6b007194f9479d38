"""`hexgate report`."""

from dataclasses import asdict
from typing import Any

import click

from hexgate.cli.output import (
    FINDINGS,
    json_option,
    moment,
    print_json,
    print_table,
    print_with_tenants,
    progress,
)
from hexgate.cli.settings import existing_control, keys_option, tenant_option
from hexgate.enforcer.reports import SessionReport, chain_status, session_reports, session_totals
from hexgate.integrity.scores import WEIGHTS
from hexgate.runtime import UsageError
from hexgate.runtime.text import visible


@click.command("report", epilog="Example: hexgate report --session s1 --json")
@click.option("--session", metavar="ID", help="Show this session in full.")
@click.option("--user", metavar="ID", help="Only this user's sessions.")
@tenant_option("Only this tenant's sessions.")
@click.option("--flagged", is_flag=True, help="Only flagged sessions.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=50, help="At most this many, newest first.")
@keys_option("--key")
@json_option
def command(
    session: str | None,
    user: str | None,
    tenant: str | None,
    flagged: bool,
    limit: int,
    public_keys: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show integrity scores and findings, and verify the log.

    The exit status is 1 if a session that is shown has an alert, or if the log does not verify.
    """
    control = existing_control()
    with progress("Verifying the log") as advance:
        chain = chain_status(control, public_keys, advance)
    reports = session_reports(
        control, session=session, user=user, flagged=flagged, limit=limit, chain=chain, tenant=tenant
    )
    if session is not None and not reports and not flagged:
        raise UsageError(f"there is no session {session!r}; `hexgate report` lists those that there are")
    total, marked = session_totals(control, tenant)
    if as_json:
        counts = {"sessions": total, "flagged": marked}
        print_json({"v": 1, "chain": asdict(chain), "counts": counts, "sessions": list(map(asdict, reports))})
    else:
        if session is not None:
            for report in reports:
                _print_session(report)
        else:
            _print_list(reports)
            click.echo(f"Sessions: {total}, of which {marked} flagged and {len(reports)} shown")
        click.echo(visible(f"Chain: {chain.status} ({chain.detail or f'{chain.records} records verified'})"))
    if chain.status == "broken" or any(report.alerts for report in reports):
        raise click.exceptions.Exit(FINDINGS)


def _print_list(reports: list[SessionReport]) -> None:
    if reports:
        headings = (
            "SESSION",
            "USER",
            "AGENT",
            "CALLS",
            "FINDINGS",
            "SCORE",
            *map(str.upper, WEIGHTS),
            "VERDICT",
        )
        print_with_tenants(headings, map(_row, reports), [report.tenant for report in reports])
        click.echo()


def _row(report: SessionReport) -> tuple[object, ...]:
    scores = map(_number, (report.score, *(score.value for score in report.scores.values())))
    counts = report.counts["calls"], report.counts["findings"]
    return (report.session, report.user, report.agent, *counts, *scores, _verdict(report))


def _print_session(report: SessionReport) -> None:
    for line in (
        f"Session {report.session} of {report.user}, in {report.app}, last seen {moment(report.updated)}",
        *([f"Tenant: {report.tenant}"] if report.tenant else []),
        f"Verdict: {_verdict(report)}",
        f"Score: {_number(report.score)}, with {report.confidence:.0%} of the weight known",
        f"Counts: {_pairs(report.counts)}",
        "",
    ):
        click.echo(visible(line))
    scores = report.scores.items()
    print_table(("PART", "SCORE", "EVIDENCE"), ((n, _number(s.value), _pairs(s.evidence)) for n, s in scores))
    if report.findings:
        click.echo()
        rows = (
            (moment(f.time), f.severity, f.kind, f.source, f.agent, f.tool, f"{f.start}-{f.end}", f.call)
            for f in report.findings
        )
        print_table(("TIME", "SEVERITY", "FINDING", "SOURCE", "AGENT", "TOOL", "POSITION", "CALL"), rows)
    if report.topology and (members := report.topology["members"]):
        click.echo()
        agents = (
            (m["name"], m["kind"], m["parent"], ", ".join(t["name"] for t in m["tools"])) for m in members
        )
        print_table(("AGENT", "KIND", "PARENT", "TOOLS"), agents)
    click.echo()


def _verdict(report: SessionReport) -> str:
    return f"{report.verdict} ({', '.join(report.alerts)})" if report.alerts else report.verdict


def _number(score: float | None) -> str:
    return "unknown" if score is None else f"{score:.2f}"


def _pairs(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} {_shown(value)}" for name, value in values.items())


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return f"({_pairs(value)})"
    return "unknown" if value is None else "+".join(value) if isinstance(value, list) else str(value)
