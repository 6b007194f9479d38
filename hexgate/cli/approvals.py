"""`hexgate approvals`."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import click

from hexgate.approvals import ApprovalError, ApprovalRequest
from hexgate.cli.output import FINDINGS, json_option, lines, moment, print_json, print_with_tenants
from hexgate.cli.settings import existing_control, operator, tenant_option, with_options
from hexgate.runtime.text import visible


@click.group("approvals", epilog="Example: hexgate approvals approve req_1a2b --as dana --role sre_lead")
def command() -> None:
    """List and answer held calls.

    The command believes --as and --role, so anyone who can run it on the store can approve.
    """


@command.command("list", epilog="Example: hexgate approvals list --json")
@click.option("--all", "everything", is_flag=True, help="Also those that are answered, spent or expired.")
@click.option("--limit", type=click.IntRange(1), default=1000, show_default=True)
@tenant_option("Only this tenant's requests.")
@json_option
def list_requests(tenant: str | None, everything: bool, limit: int, as_json: bool) -> None:
    """Print the pending requests, newest first."""
    found = existing_control().requests(None if everything else "pending", limit=limit + 1, tenant=tenant)
    if found[limit:]:
        found.pop()
        click.echo(f"Showing the newest {limit} requests; --limit shows more.", err=True)
    if as_json:
        print_json(list(map(asdict, found)))
    elif not found:
        click.echo("No requests." if everything else "No requests are waiting.")
    else:
        rows = (
            (each.id, each.status, each.user_id, each.tool, moment(each.expires), _brief(each))
            for each in found
        )
        print_with_tenants(
            ("ID", "STATUS", "USER", "TOOL", "EXPIRES", "ARGUMENTS"), rows, [each.tenant for each in found]
        )


@command.command(epilog="Example: hexgate approvals show req_1a2b")
@click.argument("request_id")
@click.option("--unmask", is_flag=True, help="Show masked arguments too. This takes the signing key.")
@tenant_option("Show it only if it is this tenant's.")
@json_option
def show(tenant: str | None, request_id: str, unmask: bool, as_json: bool) -> None:
    """Print one request, with its whole call."""
    control = existing_control()
    request = control.request(request_id, tenant=tenant)
    if unmask:
        request = replace(request, args=control.unmasked_args(request_id, by=operator()), masked=())
    _print(request, as_json)


_answer_options = with_options(
    click.argument("request_id"),
    click.option("--as", "user", required=True, metavar="USER", help="Who is answering."),
    click.option("--role", "roles", multiple=True, help="A role that you hold. Repeat it for several."),
    tenant_option("Your tenant. With none, you answer as the operator's own staff."),
    click.option("--reason", help="Recorded and, on a denial, shown to the model."),
    json_option,
)


@command.command(epilog="Example: hexgate approvals approve req_1a2b --as dana --role sre_lead")
@_answer_options
@click.option(
    "--allow-value",
    "allow_values",
    multiple=True,
    metavar="VALUE",
    help="Let this value, which a flow rule held, pass for the rest of the session. Repeat it for several.",
)
def approve(as_json: bool, **answer: Any) -> None:
    """Say yes to a held call. It may run once when enough people have said yes."""
    _answer(existing_control().approve, answer, as_json)


@command.command(
    epilog='Example: hexgate approvals deny req_1a2b --as dana --role sre_lead --reason "not today"'
)
@_answer_options
def deny(as_json: bool, **answer: Any) -> None:
    """Refuse a held call, withdraw your own request, or revoke a grant that is unspent."""
    _answer(existing_control().deny, answer, as_json)


def _answer(give: Callable[..., ApprovalRequest], answer: dict[str, Any], as_json: bool) -> None:
    try:
        _print(give(**answer), as_json)
    except ApprovalError as error:
        click.echo(
            json.dumps({"error": str(error)}) if as_json else lines(f"refused: {error}"), err=not as_json
        )
        sys.exit(FINDINGS)


def _brief(request: ApprovalRequest) -> str:
    text = json.dumps(request.args, ensure_ascii=False)
    return text if len(text) <= 120 else f"{text[:100]}... (`show` has all {len(text)} characters)"


def _print(request: ApprovalRequest, as_json: bool) -> None:
    if as_json:
        print_json(asdict(request))
        return
    fields = {
        "request": f"{request.id} ({request.status}, until {moment(request.expires)})",
        "asked by": f"{request.user_id} ({', '.join(request.roles) or 'no roles'}), in session {request.session_id}",
        "call": f"{request.tool}, by the agent {request.agent}",
        "held because": f"{request.reason} ({request.rule})",
        "approvers": request.who_answers,
    }
    if request.approvals and request.quorum + request.confirm > 1:
        names = ", ".join(each.user for each in request.approvals)
        fields["approved by"] = f"{names} ({len(request.approvals)} of {request.quorum + request.confirm})"
    if request.held_values:
        fields["held values"] = json.dumps(list(request.held_values), ensure_ascii=False)
    if request.allowed_values:
        fields["allowed"] = (
            f"{json.dumps(request.allowed_values, ensure_ascii=False)}, for the rest of the session"
        )
    if request.tenant:
        fields["tenant"] = request.tenant
    if request.masked:
        fields["masked"] = f"{', '.join(request.masked)} (`show --unmask` has what the tool would get)"
    if request.answered_by:
        fields["answered by"] = request.answered_by + (
            f": {request.answer_reason}" if request.answer_reason else ""
        )
    if request.resume_error:
        fields["resume error"] = request.resume_error
    for name, value in fields.items():
        click.echo(f"{name:<13}{visible(value)}")
    click.echo(lines("arguments    " + json.dumps(request.args, indent=2, ensure_ascii=False)))
