"""What a permitted call is still subject to, and when that has been loosened."""

from __future__ import annotations

from collections.abc import Container, Iterator
from math import inf
from typing import NamedTuple

from hexgate.policy.engine.patterns import is_glob
from hexgate.policy.engine.tree import STRICTNESS, Tier, TrustBar
from hexgate.runtime import Outcome
from hexgate.runtime.decision import DEFAULT_APPROVAL_SECONDS, SCOPES, Limit, duration, who_answers

_STRICTEST_SEVERITY_FIRST = ("low", "medium", "high", "critical", None)

Counter = tuple[object, ...]


class Terms(NamedTuple):
    mode: Outcome = Outcome.ALLOW
    limits: tuple[Limit, ...] = ()
    bars: tuple[TrustBar, ...] = ()
    approvers: tuple[str, ...] = ()
    expires_in: int = DEFAULT_APPROVAL_SECONDS
    hide: frozenset[str] = frozenset()
    quorum: int = 1
    confirm: bool = False


def terms_of(tier: Tier) -> Terms:
    return Terms(
        tier.mode,
        tier.limits,
        (tier.trust,) if tier.trust else (),
        tier.approvers,
        tier.expires_in,
        frozenset(tier.hide),
        tier.quorum,
        tier.confirm,
    )


def joined(one: Terms, other: Terms) -> Terms:
    """The terms of a call that two rules govern, as `judges.strictest` gives them."""
    looser, terms = sorted((other, one), key=lambda each: STRICTNESS[each.mode])
    terms = terms._replace(
        limits=one.limits + other.limits, bars=one.bars + other.bars, hide=one.hide | other.hide
    )
    if looser.mode is Outcome.ALLOW:
        return terms
    approvers = terms.approvers or looser.approvers
    if looser.approvers and not (approvers := tuple(filter(looser.approvers.__contains__, approvers))):
        return Terms(Outcome.DENY)
    terms = terms._replace(quorum=max(one.quorum, other.quorum), confirm=one.confirm or other.confirm)
    return terms._replace(approvers=approvers, expires_in=min(one.expires_in, other.expires_in))


def counter(limit: Limit) -> Counter:
    """Equal for limits that draw on the same count."""
    return (limit.rule, limit.argument, limit.per)


def relaxed(tight: Terms, loose: Terms, counters: Container[Counter]) -> tuple[str, ...]:
    """Each demand of `tight` that `loose` does not imply. `counters` are those of the policy of `loose`."""
    return tuple(_relaxed(tight, loose, counters))


def _relaxed(tight: Terms, loose: Terms, counters: Container[Counter]) -> Iterator[str]:
    for limit in tight.limits:
        # A call that leaves a count which others still draw on gives them its share.
        shared = counter(limit) in counters and counter(limit) not in map(counter, loose.limits)
        if shared or not any(_caps(other, limit) for other in loose.limits):
            yield "limits"
            break
    if not all(any(_demands(other, bar) for other in loose.bars) for bar in tight.bars):
        yield "trust"
    if not all(f"{path}.".startswith(tuple(f"{each}." for each in loose.hide)) for path in tight.hide):
        yield "hide"
    if tight.mode is loose.mode is Outcome.APPROVAL_REQUIRED:
        if tight.approvers and not (loose.approvers and set(loose.approvers) <= set(tight.approvers)):
            yield "approvers"
        if loose.quorum < tight.quorum:
            yield "quorum"
        if tight.confirm and not loose.confirm:
            yield "confirm"
        if loose.expires_in > tight.expires_in:
            yield "expires_in"


def _caps(limit: Limit, other: Limit) -> bool:
    """Whether staying inside `limit` keeps a caller inside `other`."""
    pooled = is_glob(other.rule) or other.rule == "default_policy"
    if limit.argument != other.argument or (pooled and limit.rule != other.rule):
        return False
    if limit.per != other.per and not (
        {limit.per, other.per} <= set(SCOPES) and SCOPES.index(limit.per) > SCOPES.index(other.per)
    ):
        return False
    if isinstance(limit.max, str) or isinstance(other.max, str):
        return limit.max == other.max and (limit.window or inf) >= (other.window or inf)
    if limit.window is None:
        return limit.max <= other.max
    return other.window is not None and limit.max * -(-other.window // limit.window) <= other.max


def _demands(bar: TrustBar, other: TrustBar) -> bool:
    rank = _STRICTEST_SEVERITY_FIRST.index
    return (
        bar.min_tier >= other.min_tier
        and bar.require_sma >= other.require_sma
        and rank(bar.deny_on_violation) <= rank(other.deny_on_violation)
    )


def described(terms: Terms, key: str) -> str:
    """One of the demands that `relaxed` names, in words."""
    if key == "limits":
        return " and ".join(f"{limit} on `{limit.rule}`" for limit in terms.limits) or "none"
    if key == "trust":
        bars = (
            ", ".join(f"{name} {value}".lower() for name, value in bar._asdict().items())
            for bar in terms.bars
        )
        return " and ".join(bars) or "none"
    if key == "hide":
        return ", ".join(sorted(terms.hide)) or "nothing"
    if key == "approvers":
        return who_answers(terms.approvers, min(terms.quorum, 1), not terms.quorum)
    if key in ("quorum", "confirm"):
        return who_answers(terms.approvers, terms.quorum, terms.confirm)
    return duration(terms.expires_in)
