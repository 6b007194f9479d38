"""Differences that do not depend on the caller or the arguments."""

from __future__ import annotations

from collections.abc import Iterator

from hexgate.analysis.diff.actions import Action
from hexgate.analysis.diff.examples import Example, tried
from hexgate.analysis.diff.questions import NEW, OLD
from hexgate.analysis.diff.report import Change, Undecided
from hexgate.analysis.diff.sides import fingerprint
from hexgate.policy import PolicySet
from hexgate.policy.engine.tree import Policy

_STATES = {True: "enabled", False: "disabled"}


def guard_changes(old: Policy, new: Policy, *, enabled: bool) -> tuple[Change, ...]:
    """The guards that `new` switches on, or off."""
    return tuple(
        Change(
            kind="guard",
            tool="*",
            old=_STATES[not enabled],
            new=_STATES[enabled],
            reason=f"the guard `{name}` is switched {'on' if enabled else 'off'}",
        )
        for name in sorted({*old.guards, *new.guards})
        if _runs(new, name) is enabled and _runs(old, name) is not enabled
    )


def _runs(policy: Policy, guard: str) -> bool:
    return guard not in policy.guards or policy.guards[guard][0]


def masking_changes(policies: tuple[PolicySet, PolicySet], action: Action) -> Iterator[tuple[int, Change]]:
    """Arguments that only one side masks in the record, with the side that does not."""
    masked = [_masked(policy, action) for policy in policies]
    for looser, wording in ((NEW, "no longer"), (OLD, "now")):
        below = tuple(f"{path}." for path in masked[looser])
        if bare := sorted(path for path in masked[1 - looser] if not f"{path}.".startswith(below)):
            old, new = (tried(policy, action, Example(())).terms.mode.value for policy in policies)
            reason = f"the record {wording} masks {', '.join(f'`{path}`' for path in bare)}"
            yield looser, Change(kind="redact", tool=action.name, old=old, new=new, reason=reason)


def _masked(policy: PolicySet, action: Action) -> frozenset[str]:
    """Masking is the same for all roles, but for a step that needs no rule it takes a role that has one."""
    tool, route = action.asked(policy, action.name)
    ruled = [name for name, role in policy.tree.roles.items() if tool in role.rules]
    return policy.plan(tuple(ruled[:1]), tool, route).redact


def input_changes(old: Policy, new: Policy) -> Iterator[Undecided]:
    """Rules are compared on the same inputs, so a change to where an input comes from is not decided."""
    for name in sorted(old.lookups.keys() & new.lookups.keys()):
        calls = {
            fingerprint((each.function, each.arguments), {})
            for each in (old.lookups[name], new.lookups[name])
        }
        if len(calls) > 1:
            yield Undecided(reason=f"the lookup `{name}` calls another function, or with other arguments")
    for name in sorted(old.prices.keys() | new.prices.keys()):
        if old.prices.get(name) != new.prices.get(name):
            yield Undecided(reason=f"the price of `{name}` differs, and so may every cost")
