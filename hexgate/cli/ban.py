"""`hexgate ban`."""

from dataclasses import asdict
from itertools import islice
from typing import Any

import click

from hexgate.cli.output import json_option, moment, print_json
from hexgate.cli.settings import DURATION, existing_control, operator, tenant_option, with_options
from hexgate.enforcer.control import Control
from hexgate.runtime.settings import setting
from hexgate.runtime.text import visible

_LATEST_CALLS = 5000
_NAMED_IN = {
    "user": (("user",), "by the user `{}`; a ban takes the exact id"),
    "agent": (("agent", "root"), "by the agent `{}`; a ban takes the exact name"),
    "tool": (("tool",), "to `{}`; a ban takes the exact name, with a toolset's prefix"),
}
subject_options = with_options(
    *(
        click.option(f"--{kind}", metavar="NAME", help=f"The {kind}'s exact name.")
        for kind in ("user", "agent", "tool")
    ),
    tenant_option("The one tenant that the ban holds in. The default is all."),
    click.option(
        "--as", "by", default=operator, metavar="USER", help="Who is doing this. The default is your login."
    ),
    json_option,
)


@click.command("ban", epilog='Example: hexgate ban --user ana --reason "token leaked" --for 1h')
@subject_options
@click.option("--reason", help="Recorded, and shown to the model.")
@click.option(
    "--for", "duration", type=DURATION, help="How long, such as 1h. The default is until it is lifted."
)
def command(as_json: bool, **given: Any) -> None:
    """Stop a user, an agent or a tool, before its next call, in every process that uses this store."""
    # A ban may come before the first run, if the store's place was named and is not just this folder's default.
    control = Control() if setting("HEXGATE_HOME") or setting("HEXGATE_STORE") else existing_control()
    ban = control.ban(**given)
    if as_json:
        print_json(asdict(ban))
    else:
        until = moment(ban.until) if ban.until else "it is lifted"
        scope = f" in the tenant `{ban.tenant}`" if ban.tenant else ""
        click.echo(visible(f"In {control.store.name}, {ban}{scope} until {until}."))
    latest = islice(
        control.audit.records(kind="decision", tenant=ban.tenant, newest_first=True), _LATEST_CALLS
    )
    fields, doubt = _NAMED_IN[ban.kind]
    names = (record.get(field) for record in latest for field in fields)
    if (newest := next(names, None)) is None:
        click.echo(visible(f"note: no agent has made a call on {control.store.name} yet"), err=True)
    elif ban.name != newest and ban.name not in names:
        click.echo(visible(f"note: no recent call is {doubt.format(ban.name)}"), err=True)
