"""`hexgate bans`."""

from dataclasses import asdict

import click

from hexgate.cli.output import json_option, moment, print_json, print_table
from hexgate.cli.settings import existing_control


@click.command("bans", epilog="Example: hexgate bans --json")
@json_option
def command(as_json: bool) -> None:
    """List the bans in force."""
    bans = existing_control().bans()
    if as_json:
        print_json(list(map(asdict, bans)))
    elif not bans:
        click.echo("No bans are in force.")
    else:
        rows = ((ban.kind, ban.name, ban.by, ban.until and moment(ban.until), ban.reason) for ban in bans)
        print_table(("KIND", "NAME", "BY", "UNTIL", "REASON"), rows)
