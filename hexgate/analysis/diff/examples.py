"""Candidate calls, and what the real engine makes of them."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from hexgate.analysis.diff.actions import Action
from hexgate.analysis.diff.terms import Terms
from hexgate.policy import PolicySet
from hexgate.policy.engine.facts import FACTS, NOW, TRUST
from hexgate.policy.engine.tree import TrustBar
from hexgate.runtime import Call, Decision, HexgateContext

_ANYONE = "user"
_MAX_TIDIED = 300
_MAX_TIDYING_STEPS = 50
# Where a solver may pick any character it picks odd ones. These are all but those of words, paths and URLs.
_ODD = re.compile(r"(?:[^A-Za-z0-9/:@._ -]|(?<![A-Za-z0-9])[._ -]|[._ -](?![A-Za-z0-9]))+")


class Example(NamedTuple):
    """`name`, the tool or key, and `user_id` are None where no rule reads them, so that any will do."""

    roles: tuple[str, ...]
    name: str | None = None
    args: Mapping[str, Any] = {}
    attributes: Mapping[str, Any] = {}
    user_id: str | None = None
    agent: str | None = None
    facts: Mapping[str, Any] = {}
    tenant: str | None = None


class Verdict(NamedTuple):
    decision: Decision
    terms: Terms


def tried(policy: PolicySet, action: Action, example: Example) -> Verdict:
    """What `policy` says to the call when no budget is spent and every trust bar is met."""
    tool, route = action.asked(policy, example.name or action.name)
    user_id = _ANYONE if example.user_id is None else example.user_id
    caller = HexgateContext(
        user_id=user_id, user_roles=example.roles, attributes=example.attributes, tenant=example.tenant
    )
    bars = policy.plan(caller.user_roles, tool, route).bars
    facts = {root: FACTS.get(root, {}) | fields for root, fields in example.facts.items()}

    def decide(unmet: TrustBar | None) -> Decision:
        trust = {bar: "it is not met" if bar == unmet else None for bar in bars}
        return policy.evaluate(
            Call(tool, example.args, caller, example.agent, route, facts | {TRUST: trust, NOW: time.time()})
        )

    decision = decide(None)
    ruling = decision.ruling
    binding = tuple(bar for bar in bars if decide(bar).outcome is not ruling.outcome)
    return Verdict(
        decision,
        Terms(
            ruling.outcome,
            ruling.limits,
            binding,
            ruling.approvers,
            ruling.expires_in,
            frozenset(ruling.hide),
            ruling.quorum,
            ruling.confirm,
        ),
    )


def tidied(example: Example, still_shows: Callable[[Example], bool]) -> Example:
    """`example` without the context that it does not need, and with letters wherever letters will do."""
    for _ in range(_MAX_TIDYING_STEPS):
        plainer = next(filter(still_shows, _plainer(example)), None)
        if plainer is None:
            break
        example = plainer
    return example


def _plainer(example: Example) -> Iterator[Example]:
    if example.agent is not None:
        yield example._replace(agent=None)
    if example.facts:
        yield example._replace(facts={})
    yield from (example._replace(args=each) for each in _lettered(example.args))
    yield from (example._replace(attributes=each) for each in _lettered(example.attributes))


def _lettered(value: Any) -> Iterator[Any]:
    """Copies of `value` with fewer odd characters in one of its texts."""
    if isinstance(value, str) and len(value) <= _MAX_TIDIED:
        for odd in _ODD.finditer(value):
            before, after = value[: odd.start()], value[odd.end() :]
            for plain in dict.fromkeys(("a", "a" * len(odd[0]), "", odd[0][:-1] + "a", "a" + odd[0][1:])):
                yield before + plain + after
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: each} for each in _lettered(item))
    elif isinstance(value, list) and len(value) <= _MAX_TIDIED:
        for index, item in enumerate(value):
            yield from ([*value[:index], each, *value[index + 1 :]] for each in _lettered(item))
