"""Who answers for a rule, and the pairs of rules that share no approver. A call that such a pair holds is denied."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import combinations, product

from hexgate.analysis.diff.names import unlisted_names
from hexgate.analysis.findings import Finding, warning
from hexgate.policy import PolicySet
from hexgate.policy.engine.flow_rules import sinks_for
from hexgate.policy.engine.patterns import is_glob
from hexgate.policy.engine.tree import SINGLE_KEYS, Role, Sink, Tier, is_reserved
from hexgate.policy.faults import quoted
from hexgate.policy.names import CARRIERS, prefix_of
from hexgate.runtime.decision import who_answers

_HELP = "only a role on both lists may answer; add one, or take `approvers` off one rule"


def by_whom(holder: Tier | Sink) -> str:
    """The words that follow its mode. There are none if a yes from any one other person will do."""
    if holder.quorum == 1 and not holder.approvers:
        return ""
    return f" by {who_answers(holder.approvers, holder.quorum, holder.confirm)}"


def clashing_approvers(policy: PolicySet) -> Iterator[Finding]:
    flow = policy.tree.flow
    sinks_on = cache(lambda tool, route: sinks_for(flow, (tool, route or tool)) if flow else ())
    for role in policy.tree.roles.values():
        for tool, route in _calls(role, flow.sinks if flow else ()):
            holders = [_listing(rule.tiers) for rule in policy.governing(role, tool, route)]
            holders += [_listing([sink]) for sink in sinks_on(tool, route)]
            for first, second in (pair for two in combinations(holders, 2) for pair in product(*two)):
                if set(first.approvers).isdisjoint(second.approvers):
                    message = (
                        f"this rule and the one at {first.span} share no approver, "
                        f"so a call of {quoted(route or tool)} that both hold is denied"
                    )
                    yield warning("no-approver", message, second.span, _HELP)


def _calls(role: Role, sinks: Iterable[Sink]) -> Iterator[tuple[str, str | None]]:
    """The tool and route of each call that two rules could hold. A glob stands for the names that fit it."""
    rules = (name for name, rule in role.rules.items() if _listing(rule.tiers))
    for name in dict.fromkeys((*rules, *_overlaps(role), *(sink.tool for sink in sinks))):
        if is_reserved(name) and name not in SINGLE_KEYS.values():
            yield CARRIERS.get(prefix_of(name), name.partition(":")[2]), name
        else:
            yield name, None


def _overlaps(role: Role) -> Iterator[str]:
    """A name for each two globs that both fit it and that list no approver in common."""
    held = [
        (name, tier) for name, rule in role.rules.items() if is_glob(name) for tier in _listing(rule.tiers)
    ]
    for (one, first), (other, second) in combinations(held, 2):
        if one != other and set(first.approvers).isdisjoint(second.approvers):
            classes, _ = unlisted_names([(one,), (other,)], frozenset())
            yield from (each.sample for each in classes if not each.misses)


def _listing(holders: Iterable[Tier | Sink]) -> list[Tier | Sink]:
    return [each for each in holders if each.approvers]
