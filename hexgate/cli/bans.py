"""`hexgate bans`."""

from dataclasses import asdict

import click

from hexgate.cli.output import json_option, moment, print_json, print_with_tenants
from hexgate.cli.settings import existing_control, tenant_option


@click.command("bans", epilog="Example: hexgate bans --json")
@tenant_option("Only the bans that were made for this tenant.")
@json_option
def command(tenant: str | None, as_json: bool) -> None:
    """List the bans in force."""
    bans = existing_control().bans(tenant=tenant)
    if as_json:
        print_json(list(map(asdict, bans)))
    elif not bans:
        click.echo("No bans are in force.")
    else:
        rows = ((ban.kind, ban.name, ban.by, ban.until and moment(ban.until), ban.reason) for ban in bans)
        print_with_tenants(("KIND", "NAME", "BY", "UNTIL", "REASON"), rows, [ban.tenant for ban in bans])
