"""`hexgate diff`."""

import gc
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from hexgate.analysis.diff import DEFAULT_SECONDS, Change, Diff, diff_policies
from hexgate.cli.output import FINDINGS, coloured, json_option, print_json, progress
from hexgate.cli.policies import PATH
from hexgate.policy import load_policy_set
from hexgate.runtime.text import visible

_STEPS = 100_000
_SHOWN_CHARACTERS = 120


@click.command("diff", epilog="Example: hexgate diff main/policy.yaml policy.yaml")
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@click.option(
    "--timeout",
    type=click.IntRange(min=1, max=86_400),
    default=int(DEFAULT_SECONDS),
    show_default=True,
    help="Seconds to spend. What is not settled by then is undecided.",
)
@json_option
def command(old: Path, new: Path, timeout: int, as_json: bool) -> None:
    """Prove whether NEW treats any call more or less permissively than OLD, for any set of roles.

    Each is a policy file or a folder of role files. Exits 1 if anything is widened or undecided.
    """
    # Large policies make many objects and little garbage, and looking for it takes half of the time.
    gc.disable()
    click.get_current_context().call_on_close(_resume_collecting)
    policies = load_policy_set(old), load_policy_set(new)
    with progress("Comparing", _STEPS) as advance:
        found = diff_policies(*policies, seconds=timeout, progress=lambda share: advance(int(share * _STEPS)))
    if as_json:
        print_json(found.as_json())
    else:
        _print(found)
    if not found.safe:
        raise SystemExit(FINDINGS)


def _resume_collecting() -> None:
    gc.freeze()
    gc.enable()


def _print(found: Diff) -> None:
    for heading, changes in (("Widened", found.widened), ("Narrowed", found.narrowed)):
        if changes:
            click.secho(heading, bold=True)
            click.echo("\n".join(_entries(changes)) + "\n")
    if found.undecided:
        click.secho("Undecided", bold=True)
        for each in found.undecided:
            who = f" as {' or '.join(each.roles)}" if each.roles else ""
            click.echo(f"  {visible(each.tool + who)}\n    {visible(each.reason)}")
        click.echo()
    if found == Diff():
        click.echo("No change: the two policies treat every call alike.")
    else:
        counts = map(len, (found.widened, found.narrowed, found.undecided))
        click.echo("{} widened, {} narrowed, {} undecided".format(*counts))


def _entries(changes: Sequence[Change]) -> Iterator[str]:
    settings: dict[str, list[str]] = {}
    for change in changes:
        if change.kind in ("guard", "redact", "flow"):
            settings.setdefault(change.reason, []).append(change.tool)
        else:
            yield _call(change)
    for reason, tools in settings.items():
        yield f"  {visible(', '.join(tools))}\n    {visible(reason)}"


def _call(change: Change) -> str:
    place = f" ({change.file}:{change.line})" if change.file else ""
    reason = f"    {visible(change.reason + place)}"
    who = f"as {' + '.join(change.roles)}" if change.roles else "with no roles"
    also = f" (also {', '.join(change.also)})" if change.also else ""
    context = {f"ctx.{name}": value for name, value in change.attributes.items()}
    context |= {
        f"{root}.{name}": value for root, each in change.facts.items() for name, value in each.items()
    }
    context |= {
        name: value
        for name, value in (
            ("user.id", change.user_id),
            ("user.tenant", change.tenant),
            ("agent", change.agent),
        )
        if value
    }
    call = f"{change.tool}({_pairs(change.args)}) {who}{also}" + (f", {_pairs(context)}" if context else "")
    outcome = coloured(change.old) + ("" if change.old == change.new else f" -> {coloured(change.new)}")
    return f"  {visible(call)}: {outcome}\n{reason}"


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_short(value)}" for name, value in values.items())


def _short(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    if len(text) <= _SHOWN_CHARACTERS or not isinstance(value, str | list | dict):
        return text
    return f"{text[: _SHOWN_CHARACTERS // 3]}... ({len(value)} long)"
