"""What is asked of the solver, and what it can answer."""

from __future__ import annotations

from collections.abc import Container, Iterator
from functools import reduce
from itertools import product
from typing import NamedTuple

from hexgate.analysis.diff.sides import Caller, Side
from hexgate.analysis.diff.terms import Counter, Terms, joined, relaxed, terms_of
from hexgate.policy.engine.tree import STRICTNESS
from hexgate.runtime import Outcome

OLD, NEW = 0, 1


class Question(NamedTuple):
    """`caller` is set only where it matters, which is when a test reads `user.roles`.

    `beside` then has each role that such a test names, with its own two sides.
    """

    sides: tuple[Side, Side]
    caller: Caller | None = None
    beside: tuple[tuple[str, tuple[Side, Side]], ...] = ()


class Goal(NamedTuple):
    """A call that the side `looser` treats more permissively than the other does.

    Its outcome is `loose` against the other's `tight`, or else it is granted with `demand` relaxed.
    """

    looser: int
    tight: Outcome
    loose: Outcome
    demand: str | None = None

    def met_by(self, tight: Terms, loose: Terms, counters: Container[Counter]) -> bool:
        if (tight.mode, loose.mode) != (self.tight, self.loose):
            return False
        return self.demand is None or self.demand in relaxed(tight, loose, counters)


def goals(sides: tuple[Side, Side], counters: tuple[Container[Counter], ...]) -> Iterator[Goal]:
    """Each way in which the sides could differ, going by their tiers alone."""
    grants = [possible_terms(side) for side in sides]
    for looser in (NEW, OLD):
        for tight, loose in product([Terms(Outcome.DENY), *grants[1 - looser]], grants[looser]):
            if STRICTNESS[loose.mode] < STRICTNESS[tight.mode]:
                yield Goal(looser, tight.mode, loose.mode)
            for demand in relaxed(tight, loose, counters[looser]):
                yield Goal(looser, tight.mode, loose.mode, demand)


def possible_terms(side: Side) -> list[Terms]:
    every = dict.fromkeys(
        reduce(joined, (terms_of(step.tier) for step in steps), Terms())
        for answers in side.roles
        for steps in product(*(answer.steps for answer in answers))
    )
    return [terms for terms in every if terms.mode is not Outcome.DENY]
