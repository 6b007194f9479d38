"""`hexgate identity`: the agent's key, and a team's own attestations."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import click

from hexgate.cli.output import FINDINGS, json_option
from hexgate.identity import LocalIssuer, TrustChecker, TrustDenial, adoption
from hexgate.identity.claims import SEVERITIES, Statement
from hexgate.identity.keystore import identity_key, load_identity
from hexgate.identity.registry import PUBLIC_REGISTRY
from hexgate.identity.standing import Bar
from hexgate.runtime import UsageError
from hexgate.runtime.settings import setting
from hexgate.signing import KeyFileError, SigningKey, shown_path

_key = click.option(
    "--key",
    "key_path",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The issuer's secret key (PEM). Keep it where the agent cannot read it.",
)


def _named_folder(ctx: click.Context, param: click.Parameter, given: Path | None) -> Path:
    if not (folder := given or setting("HEXGATE_TRUST_FOLDER")):
        raise click.MissingParameter("Pass it, or set HEXGATE_TRUST_FOLDER.", ctx, param)
    return Path(folder).expanduser()


_folder = click.option(
    "--folder",
    callback=_named_folder,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of attestations. The default is HEXGATE_TRUST_FOLDER.",
)


@click.group("identity")
def command() -> None:
    """Show the agent's identity, and issue trust.

    \b
    Example:
      hexgate identity show
    """


@command.command()
@click.argument("subject", required=False)
@click.option("--trust", is_flag=True, help="Also check the standing. Implied by SUBJECT.")
@click.option(
    "--min-tier", type=click.IntRange(0, 4), help="The tier to check for, if not 2. Implies --trust."
)
@json_option
def show(subject: str | None, trust: bool, min_tier: int | None, as_json: bool) -> None:
    """Print the agent's did:key, making the key on first use. The secret is never printed.

    With --trust, or another agent's DID as SUBJECT, exits 1 if that identity is below the default bar
    and 2 if it could not be checked.

    \b
    Example:
      hexgate identity show --trust
    """
    report: dict[str, Any] = {"did": subject}
    if subject is None:
        identity = load_identity()
        report = {"did": identity.key.did, "stored_in": identity.place}
    if not trust and subject is None and min_tier is None:
        _print(report, as_json)
        return
    standing = TrustChecker().standing(subject)
    if isinstance(standing, TrustDenial):
        raise UsageError(f"{standing.reason}: {standing.detail}")
    denial = standing.against(Bar() if min_tier is None else Bar(min_tier))
    report |= {
        "tier": standing.tier,
        "posture": standing.posture,
        "violations": [{"severity": v.severity, "sha256": v.sha256} for v in standing.violations],
        "trusted": denial is None,
    }
    _print(report | ({"reason": denial.reason.value, "detail": denial.detail} if denial else {}), as_json)
    if denial:
        sys.exit(FINDINGS)


@command.command()
@click.option("--name", required=True, help="The agent's public name.")
@click.option("--description", default=adoption.DEFAULT_DESCRIPTION, help="Its public description.")
@click.option(
    "--operator",
    type=click.Choice(adoption.OPERATORS),
    default="organization",
    show_default=True,
    help="Who runs the agent and holds its key.",
)
@click.option("--registry", help=f"Default: OPENENTITY_REGISTRY, else {PUBLIC_REGISTRY}.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@json_option
def adopt(name: str, description: str, operator: str, registry: str | None, yes: bool, as_json: bool) -> None:
    """Publish the identity and a signed pledge in a registry. This is public and permanent.

    \b
    Example:
      hexgate identity adopt --name "Billing agent" --operator organization
    """
    profile = adoption.Profile(name=name, description=description, operator=operator)
    target = adoption.adoption_registry(registry)
    key = identity_key()
    if not yes and not _agrees(f"Publish {key.did} as {name!r} at {target.url!r}? This cannot be undone."):
        raise UsageError("nothing was published; pass --yes to adopt without being asked")
    status = "adopted" if adoption.adopt(key, profile, target) else "already adopted"
    _print({"did": key.did, "status": status, "url": target.entity_url(key.did)}, as_json)


@command.command()
@click.argument("subject")
@_key
@click.option("--new-key", is_flag=True, help="Make the issuer's key if that file does not exist.")
@_folder
@click.option("--tier", type=click.IntRange(0, 4), help="Grant this trust tier.")
@click.option("--posture", metavar="BAND", help="Record a security review's result, such as `pass`.")
@click.option("--violation", type=click.Choice(SEVERITIES), help="Record a violation of this severity.")
@click.option("--policy", help="What the violation breached.")
@click.option("--days", type=int, help="Lifetime. Default: tier 90, posture 30, violation 365.")
@json_option
def attest(
    subject: str,
    key_path: Path,
    new_key: bool,
    folder: Path,
    tier: int | None,
    posture: str | None,
    violation: str | None,
    policy: str | None,
    days: int | None,
    as_json: bool,
) -> None:
    """Sign one claim about the agent whose DID is SUBJECT, into a folder. Nothing is sent anywhere.

    \b
    Example:
      hexgate identity attest did:key:z6Mk... --tier 2 --key issuer.pem --new-key --folder trust
    """
    if sum(claim is not None for claim in (tier, posture, violation)) != 1:
        raise click.UsageError("give exactly one of --tier, --posture and --violation")
    if (violation is None) != (policy is None):
        raise click.UsageError("--violation and --policy go together")
    issuer = LocalIssuer(_issuer_key(key_path, create=new_key), folder)
    if tier is not None:
        statement = issuer.attest_tier(subject, tier, days=days)
    elif posture is not None:
        statement = issuer.attest_posture(subject, posture, days=days)
    else:
        statement = issuer.attest_violation(subject, str(violation), policy=str(policy), days=days)
    _print(_summary(issuer, statement, "subject", "claim_type", "expires"), as_json)


@command.command()
@click.argument("sha256")
@_key
@_folder
@click.option("--reason", help="Why, for the record.")
@json_option
def revoke(sha256: str, key_path: Path, folder: Path, reason: str | None, as_json: bool) -> None:
    """Revoke the attestation whose hash is, or starts with, SHA256.

    \b
    Example:
      hexgate identity revoke 199082174ad0 --key issuer.pem --folder trust --reason "left the team"
    """
    issuer = LocalIssuer(SigningKey.load(key_path), folder)
    _print(_summary(issuer, issuer.revoke(sha256, reason=reason), "attestation_sha256"), as_json)


def _agrees(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        return False


def _issuer_key(path: Path, *, create: bool) -> SigningKey:
    # Never made unasked: a mistyped path would sign a violation with a key that nobody trusts.
    if not create and not os.path.exists(path):
        raise KeyFileError(f"there is no issuer key at {shown_path(path)}; pass --new-key to make one")
    try:
        return SigningKey.load_or_create(path)
    except OSError as error:
        raise KeyFileError(f"cannot write {shown_path(path)}: {error.strerror}") from None


def _summary(issuer: LocalIssuer, statement: Statement, *fields: str) -> dict[str, Any]:
    shown = {name: statement.signed[name] for name in ("issuer", *fields)}
    return {"sha256": statement.sha256, **shown, "file": str(issuer.folder.path_of(statement))}


def _print(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(report))
        return
    width = max(map(len, report))
    for name, value in report.items():
        plain = isinstance(value, str) and value.isprintable()
        click.echo(f"{name:<{width}}  {value if plain else json.dumps(value)}")
