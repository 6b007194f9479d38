"""`hexgate serve`."""

import contextlib
import logging
from pathlib import Path

import click

from hexgate.cli.settings import FILE, keys_option, operator
from hexgate.enforcer.control import Control
from hexgate.runtime import UsageError
from hexgate.runtime.text import visible
from hexgate.server.access import new_holder
from hexgate.server.address import Address
from hexgate.server.app import listen, web_server
from hexgate.server.services import Services


@click.command("serve", epilog="Example: hexgate serve --as dana --role sre_lead")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8484, show_default=True, help="0 takes a free one."
)
@click.option("--url", help="The https:// address that other machines reach it at.")
@click.option("--tls-cert", type=FILE, help="Serve https with this PEM certificate.")
@click.option("--tls-key", type=FILE, help="The certificate's key.")
@click.option(
    "--as", "user", default=operator, metavar="USER", help="Whom the link signs in. Default: your login."
)
@click.option("--role", "roles", multiple=True, help="A role that the link gives. Repeat it for several.")
@click.option("--no-link", is_flag=True, help="Print no sign-in link, for output that others can read.")
@keys_option()
def command(
    host: str,
    port: int,
    url: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    user: str,
    roles: tuple[str, ...],
    no_link: bool,
    public_keys: tuple[str, ...],
) -> None:
    """Run the console and the policy API, on the store and the policies that a runner here would use."""
    if tls_key and not tls_cert:
        raise UsageError("--tls-key needs --tls-cert")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    person = new_holder(user, roles=roles, admin=True)
    with listen(host, port) as listener:
        address = Address.of(host, listener.getsockname()[1], url=url, tls=tls_cert is not None)
        services = Services(Control(), address, public_keys)
        server = web_server(services, tls_cert, tls_key)
        link = None if no_link else f"{address.url}/login?code={services.access.create_link(person)}"
        _announce(services, user, link)
        if address.local and host in ("0.0.0.0", "::"):
            click.echo(
                "Other machines are refused until --url gives this server's https:// address.", err=True
            )
        with contextlib.suppress(KeyboardInterrupt):
            server.run([listener])


def _announce(services: Services, user: str, link: str | None) -> None:
    found = [loaded for loaded in map(services.policies.load, services.policies.names()) if loaded]
    names = [f"{each.path}{' (does not load)' if each.error else ''}" for each in found]
    facts = {
        "Store": services.control.store.name,
        "Policies": ", ".join(names) or "none yet; add policies/<agent>.yaml or policy.yaml",
        "Policy key": services.policies.key.did,
    }
    if link:
        click.echo(visible(f"Sign in as {user}, once and within the hour:") + f"\n\n  {link}\n")
    else:
        facts = {"Console": services.address.url, **facts}
    for name, value in facts.items():
        click.echo(visible(f"{name:<12}{value}"))
