"""`hexgate audit`."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

import click

from hexgate.audit import VerificationError, verify_export
from hexgate.audit.lines import MAX_LINE_BYTES, record_id
from hexgate.audit.reading import Record
from hexgate.cli.output import (
    FINDINGS,
    coloured,
    json_option,
    lines,
    print_json,
    print_with_tenants,
    progress,
)
from hexgate.cli.settings import FILE, MOMENT, existing_control, keys_option, short_text, tenant_option
from hexgate.enforcer.control import signing_keyring
from hexgate.runtime import Outcome, UsageError
from hexgate.runtime.home import home_path
from hexgate.runtime.settings import setting
from hexgate.runtime.tenants import tenant_field
from hexgate.runtime.text import visible
from hexgate.signing import PublicKey
from hexgate.store.opening import shared_store

_RECENT = 5000
_NO_KEY = """\
say which key you trust, as a forged log can bring its own.
Pass the one that you kept from `hexgate audit key` on the host that writes the log:
  --public-key audit.pub
If this is that host, and you trust that its key was not replaced:
  --public-key "$(hexgate audit key)\""""


@click.group("audit", epilog='Example: hexgate audit verify --public-key "$(hexgate audit key)"')
def command() -> None:
    """Read, export and verify the signed log."""


@command.command("list", epilog="Example: hexgate audit list --outcome deny --since 1h")
@tenant_option("Only this tenant's records.")
@click.option("--user")
@click.option("--agent")
@click.option("--tool")
@click.option("--session")
@click.option("--run")
@click.option("--request", help="The records of one approval request.")
@click.option("--outcome", type=click.Choice([outcome.value for outcome in Outcome]))
@click.option("--kind", help="Such as decision, outcome, request, answer or ban.")
@click.option("--since", type=MOMENT, help="A UTC time, or an age such as 1h.")
@click.option("--until", type=MOMENT)
@click.option(
    "--limit", type=click.IntRange(0), default=100, show_default=True, help="The newest N; 0 for all."
)
@click.option(
    "--follow", "-f", is_flag=True, help="Go on printing new records. JSON is then one record a line."
)
@json_option
def list_records(limit: int, follow: bool, as_json: bool, until: datetime | None, **filters: Any) -> None:
    """Print records, oldest first."""
    log = existing_control().audit
    if follow:
        if until:
            raise click.UsageError("--follow and --until cannot be used together")
        for record in log.follow(backlog=limit or sys.maxsize, **filters):
            row = (coloured(visible(str(cell or "-"))) for cell in _row(record))
            click.echo(json.dumps(record) if as_json else "  ".join(row))
        return
    found: Iterable[Record] = log.records(until=until, newest_first=bool(limit), **filters)
    if limit:
        newest = list(islice(found, limit + 1))
        found = reversed(newest[:limit])
        if newest[limit:]:
            click.echo(f"Showing the newest {limit} records; --limit 0 shows all.", err=True)
    if as_json:
        _print_array(found)
    elif found := list(found):
        print_with_tenants(
            ("TIME", "RECORD", "USER", "AGENT", "TOOL", "WHAT", "DETAIL"),
            map(_row, found),
            [each.get("tenant") for each in found],
        )
    else:
        click.echo("No record matches.", err=True)
        if kind := filters["kind"]:
            kinds = {
                str(each.get("kind"))
                for each in islice(log.records(newest_first=True, tenant=filters["tenant"]), _RECENT)
            }
            if kinds and kind not in kinds:
                click.echo(
                    visible(f"note: recent records are of the kinds {', '.join(sorted(kinds))}"), err=True
                )


@command.command(epilog="Example: hexgate audit export > audit.jsonl")
@keys_option()
@tenant_option("Only this tenant's records, ending in a signature of just those.")
@json_option
def export(tenant: str | None, public_keys: tuple[str, ...], as_json: bool) -> None:
    """Write the log as JSON Lines, ending in a signed head."""
    with _findings(False), progress("Exporting") as advance:
        result = existing_control().audit.export(
            sys.stdout.buffer, public_keys=public_keys, tenant=tenant, progress=advance
        )
    if result.unsealed:
        click.echo(f"Left out {result.unsealed} records that their writers have not sealed yet.", err=True)


@command.command(epilog="Example: hexgate audit key > audit.pub")
@json_option
def key(as_json: bool) -> None:
    """Print the public key. If there is none, it is made in HEXGATE_HOME or in an existing .hexgate folder."""
    keyring = signing_keyring(None, shared_store())
    # In the wrong folder a new key would be pinned, and its home would pass for the agents' own.
    known = setting("HEXGATE_HOME") or home_path().exists()
    public = (keyring.writer.key if known else keyring.signer()).did
    click.echo(json.dumps({"public_key": public}) if as_json else public)


@command.command(epilog="Example: hexgate audit head > head.json")
@keys_option()
@json_option
def head(public_keys: tuple[str, ...], as_json: bool) -> None:
    """Print a signed head, to keep where the store's writers cannot reach."""
    with _findings(False):
        click.echo(existing_control().audit.head(public_keys=public_keys))


@command.command(epilog="Example: hexgate audit prune --before 90d")
@click.option("--before", type=MOMENT, required=True, help="A UTC time, or an age such as 90d.")
@keys_option()
@json_option
def prune(before: datetime, public_keys: tuple[str, ...], as_json: bool) -> None:
    """Delete old records. What remains still verifies."""
    if before > datetime.now(UTC) and sys.stdin.isatty():
        click.confirm(f"{before:%Y-%m-%d %H:%M} is in the future. Delete every record?", abort=True, err=True)
    with _findings(as_json), progress("Checking") as advance:
        deleted = existing_control().prune(before, public_keys=public_keys, progress=advance)
    click.echo(json.dumps({"deleted": deleted}) if as_json else f"Deleted {deleted} records.")


@command.command(epilog="Example: hexgate audit rotate")
@json_option
def rotate(as_json: bool) -> None:
    """Replace the signing key, and print the new public key."""
    public = existing_control().audit.rotate_key()
    click.echo(json.dumps({"public_key": public}) if as_json else public)


@command.command(
    epilog="Example: hexgate audit verify audit.jsonl --public-key did:key:z6Mk... --head head.json"
)
@click.argument("file", type=FILE, required=False)
@keys_option(help="A key that you trust, as `hexgate audit key` printed it")
@click.option("--head", "head_file", type=FILE, help="An earlier head, which the log must still contain.")
@json_option
def verify(file: Path | None, public_keys: tuple[str, ...], head_file: Path | None, as_json: bool) -> None:
    """Check an export, or the store. Exits 1 and names the first bad record if anything was changed."""
    if not public_keys:
        raise UsageError(_NO_KEY)
    kept = short_text(head_file, MAX_LINE_BYTES + 1) if head_file else None
    with _findings(as_json), progress("Verifying") as advance:
        if file:
            result = verify_export(file, public_keys=public_keys, head=kept, progress=advance)
        else:
            result = existing_control().audit.verify(public_keys=public_keys, head=kept, progress=advance)
    writers = {chain.partition("-")[0] for chain in result.ends}
    for pinned in public_keys:
        if not file and PublicKey.parse(pinned).fingerprint not in writers:
            click.echo(f"warning: this store holds no record by {pinned}", err=True)
    if as_json:
        counts = {
            "records": result.records,
            "pruned": result.pruned,
            "unsealed": result.unsealed,
            **tenant_field(result.tenant),
        }
        print_json({"valid": True, **counts})
        return
    click.echo(f"OK: {result.records} records are as they were signed.")
    if result.tenant:
        click.echo(visible(f"They are only those of the tenant {result.tenant}, and not the whole log."))
    if result.pruned:
        click.echo(f"{result.pruned} older records were pruned by a holder of the key.")
    if result.unsealed:
        click.echo(f"{result.unsealed} newer records are not sealed yet, and were not checked.")


@contextmanager
def _findings(as_json: bool) -> Iterator[None]:
    try:
        yield
    except VerificationError as error:
        if as_json:
            print_json({"valid": False, "record": error.record, "error": str(error)})
        else:
            click.echo(lines(f"FAILED: {error}"), err=True)
        sys.exit(FINDINGS)


def _row(record: Record) -> tuple[object, ...]:
    what = record.get("outcome") or record.get("status") or record["kind"]
    detail = record.get("reason") or record.get("error") or record.get("request") or ""
    detail = f"(shadow) {detail}" if record.get("shadow") else detail
    place = (f"{record['time'][:19]}Z", record_id(record))
    return (*place, record.get("user"), record.get("agent"), record.get("tool"), what, detail)


def _print_array(records: Iterable[Record]) -> None:
    separator = "\n"
    sys.stdout.write("[")
    for record in records:
        sys.stdout.write(separator + json.dumps(record))
        separator = ",\n"
    sys.stdout.write("\n]\n")
