"""`hexgate keys`."""

import sys
from dataclasses import asdict
from typing import Any

import click

from hexgate.cli.output import FINDINGS, json_option, moment, print_json, print_with_tenants
from hexgate.cli.settings import DURATION, existing_control, operator, tenant_option
from hexgate.enforcer.control import Control
from hexgate.runtime.text import visible
from hexgate.server.access import Access, Holder, new_holder
from hexgate.server.policies import policy_key


@click.group("keys", epilog="Example: hexgate keys create dana --role sre_lead")
def command() -> None:
    """Manage tokens for the server. Run this where the server runs."""


@command.command(epilog="Example: hexgate keys create prod --runner --agent devops_agent >> runner.env")
@click.argument("name")
@click.option("--role", "roles", multiple=True, help="A role that the person holds. Repeat it for several.")
@tenant_option("The person's tenant. The token then sees and changes only that tenant's data.")
@click.option("--admin", is_flag=True, help="The person may also ban, and lift bans.")
@click.option("--runner", is_flag=True, help="For a runner: it reads policy, and nothing else.")
@click.option(
    "--agent", "agents", multiple=True, help="Limit a runner to this agent's policy. May be repeated."
)
@click.option(
    "--for", "lasts", type=DURATION, help="How long, such as 90d. The default is until it is revoked."
)
@json_option
def create(name: str, as_json: bool, **options: Any) -> None:
    """Make a token, which is shown only now. A person's NAME is the user id that agents know them by."""
    holder = new_holder(name, **options)
    public_key = policy_key().did if holder.kind == "runner" else None
    token = Access(Control()).create_key(holder, by=operator())
    if as_json:
        print_json(asdict(holder) | {"token": token, "public_key": public_key})
        return
    click.echo(f"Made {holder.id} for the {holder.kind} {name}. The token is not shown again.", err=True)
    click.echo(f"HEXGATE_API_KEY={token}\nHEXGATE_PUBLIC_KEY={public_key}" if public_key else token)


@command.command("list", epilog="Example: hexgate keys list --json")
@tenant_option("Only this tenant's keys.")
@json_option
def list_keys(tenant: str | None, as_json: bool) -> None:
    """Print the keys that are in force."""
    _print(Access(existing_control()).keys(tenant), as_json)


@command.command(epilog="Example: hexgate keys revoke dana")
@click.argument("id_or_name")
@tenant_option("The holder's tenant. Without it, a name is that of a holder with no tenant.")
@json_option
def revoke(tenant: str | None, id_or_name: str, as_json: bool) -> None:
    """End one key by its id, or all of a holder's by name, with the browser sessions that they opened."""
    revoked = Access(existing_control()).revoke(id_or_name, by=operator(), tenant=tenant)
    if as_json:
        print_json(list(map(asdict, revoked)))
    for holder in () if as_json else revoked:
        click.echo(visible(f"Revoked {holder.id}, of the {holder.kind} {holder.name}."))
    if not revoked:
        click.echo(visible(f"No key has the id or name {id_or_name}."), err=True)
        sys.exit(FINDINGS)


@command.command("public", epilog='Example: export HEXGATE_PUBLIC_KEY="$(hexgate keys public)"')
@json_option
def public(as_json: bool) -> None:
    """Print the key that runners pin to check signed policy. It is made if there is none."""
    if as_json:
        print_json({"public_key": policy_key().did})
    else:
        click.echo(policy_key().did)


def _print(holders: list[Holder], as_json: bool) -> None:
    if as_json:
        print_json(list(map(asdict, holders)))
    elif not holders:
        click.echo("No keys. `hexgate keys create NAME` makes one.")
    else:
        rows = (
            (
                each.id,
                "admin" if each.admin else each.kind,
                each.name,
                moment(each.created),
                moment(each.expires) if each.expires else None,
                ", ".join((*each.roles, *each.agents)) or None,
            )
            for each in holders
        )
        print_with_tenants(
            ("ID", "KIND", "NAME", "CREATED", "EXPIRES", "ROLES OR AGENTS"),
            rows,
            [each.tenant for each in holders],
        )
