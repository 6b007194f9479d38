"""`hexgate unban`."""

import json
import sys
from typing import Any

import click

from hexgate.cli.ban import subject_options
from hexgate.cli.output import FINDINGS
from hexgate.cli.settings import existing_control


@click.command("unban", epilog="Example: hexgate unban --user ana")
@subject_options
def command(as_json: bool, **given: Any) -> None:
    """Lift a ban. Exits 1 if there was none."""
    lifted = existing_control().unban(**given)
    text = "The ban is lifted." if lifted else "There is no such ban; `hexgate bans` lists them."
    click.echo(json.dumps({"lifted": lifted}) if as_json else text)
    sys.exit(0 if lifted else FINDINGS)
