"""One question in Z3: how its sides decide, and the search for a call that meets a goal."""

from __future__ import annotations

import time
from collections.abc import Container, Iterator
from fractions import Fraction
from functools import reduce
from itertools import product
from typing import Any

import z3

from hexgate.analysis.diff.conditions import Translator, contained
from hexgate.analysis.diff.examples import Example
from hexgate.analysis.diff.inputs import Inputs, Vocabulary
from hexgate.analysis.diff.logic import Formula, Truth, all_of, any_of, implies, negation
from hexgate.analysis.diff.questions import Goal, Question
from hexgate.analysis.diff.sides import Answer, Caller, Check, Side
from hexgate.analysis.diff.terms import Counter, Terms, joined, terms_of
from hexgate.analysis.diff.unknowns import Known, Unknown
from hexgate.policy.engine.policy_set import MAX_JUDGED_ROLES
from hexgate.policy.engine.tree import STRICTNESS
from hexgate.runtime import Outcome
from hexgate.runtime.decision import SCOPES, Limit

PROOF_SECONDS = 10.0
FIRST_TRY_SECONDS = 0.4
MAX_RESTARTS = 6

# The calls that are granted, and on what terms.
_Grants = list[tuple[Formula, Terms]]


class Problem:
    """Raises `Unmodelled` if the question cannot be put. No search goes on past `deadline`."""

    def __init__(self, question: Question, caller: Caller, vocabulary: Vocabulary, deadline: float) -> None:
        self._inputs = inputs = Inputs(caller, vocabulary)
        self._world = world = inputs.world
        self._deadline = deadline
        self._truths: dict[Check, Truth] = {}
        self._grants = [self._side(side) for side in question.sides]
        self._beside = []
        if question.caller:
            roles = inputs.roles()
            world.axioms += [contained(world, inputs.role(each), roles).true for each in question.caller]
            for name, sides in question.beside:
                judged = all_of(contained(world, Known(name), roles).true, roles.size <= MAX_JUDGED_ROLES)
                self._beside.append((judged, [self._side(side) for side in sides]))
        inputs.close()
        self.doubts = world.doubts
        self._axioms = all_of(*world.axioms)

    def possible(
        self, goal: Goal, counters: Container[Counter], seconds: float = PROOF_SECONDS
    ) -> bool | None:
        """False is a proof that no call meets `goal`, and None means that time ran out."""
        formula = all_of(self._axioms, self._formula(goal, counters))
        if formula is False:
            return False
        end = min(self._deadline, time.monotonic() + seconds)
        found = self._solve(formula, end)
        if found and self._world.slow_axioms:
            return self._solve(all_of(formula, *self._world.slow_axioms), end)
        return found

    def _solve(self, formula: Formula, end: float) -> bool | None:
        """Z3's time on strings depends on luck, so it is restarted with a new seed and twice the time."""
        for seed in range(MAX_RESTARTS):
            self._solver = z3.SimpleSolver()
            self._solver.set(random_seed=seed)
            self._solver.add(formula)
            found = self._check([], min(FIRST_TRY_SECONDS * 2**seed, end - time.monotonic()))
            if found is None and not seed:
                # Wishes leave less to search, so they may lead to a call where no search without them does.
                found = self._check([wish for _, wish in self._world.wishes], FIRST_TRY_SECONDS) or None
            if found is not None or time.monotonic() >= end:
                break
        return found

    def examples(self) -> Iterator[Example]:
        """Candidates for the goal that was last found possible, the most readable first."""
        plain = self._solver.model()
        wishes = [wish for _, wish in sorted(self._world.wishes, key=lambda each: each[0])]
        # Each wish that is given up, with those that it clashed with. It returns if one of them goes.
        dropped: dict[int, list[int]] = {}
        for _ in range(4 * len(wishes)):
            kept = [index for index in range(len(wishes)) if index not in dropped]
            found = self._check([wishes[index] for index in kept], FIRST_TRY_SECONDS)
            if found:
                yield from self._inputs.examples(self._solver.model())
            if found or not kept or time.monotonic() >= self._deadline:
                break
            core = {each.get_id() for each in self._solver.unsat_core()} if found is False else set()
            if blamed := [index for index in kept if wishes[index].get_id() in core]:
                last = blamed.pop()
                dropped = {index: rivals for index, rivals in dropped.items() if last not in rivals}
                dropped[last] = blamed
            else:
                dropped |= {index: [] for index in kept[len(kept) // 2 :]}
        yield from self._inputs.examples(plain)

    def _check(self, wishes: list[Any], seconds: float) -> bool | None:
        self._solver.set(timeout=max(1, int(seconds * 1000)))
        result = self._solver.check(*wishes)
        return None if result == z3.unknown else bool(result == z3.sat)

    def _formula(self, goal: Goal, counters: Container[Counter]) -> Formula:
        tight, loose = self._grants[1 - goal.looser], self._grants[goal.looser]
        outcomes = all_of(_gives(tight, goal.tight), _gives(loose, goal.loose))
        if goal.demand is None:
            unhelped = (
                implies(judged, negation(_reaches(grants[1 - goal.looser], goal.loose)))
                for judged, grants in self._beside
            )
            return all_of(outcomes, *unhelped)
        # A caller with several roles can use the loosest grant that it has, so each must be relaxed.
        rivals = [(when, terms) for when, terms in tight if terms.mode is goal.tight]
        better = (
            all_of(when, *(negation(held) for held, old in rivals if not goal.met_by(old, terms, counters)))
            for when, terms in loose
            if terms.mode is goal.loose
        )
        return all_of(outcomes, any_of(*better))

    def _truth(self, check: Check) -> Truth:
        if check not in self._truths:
            self._truths[check] = (
                self._world.opaque(check)
                if isinstance(check, int)
                else Translator(self._inputs, check).truth(check.condition)
            )
        return self._truths[check]

    def _side(self, side: Side) -> _Grants:
        clear = all_of(*(self._truth(check).false for check in side.forbids))
        grants = [
            (all_of(clear, *(when for when, _ in each)), reduce(joined, (one for _, one in each), Terms()))
            for answers in side.roles
            for each in product(*map(self._answer, answers))
        ]
        # Of several roles that ask for approval, the first sets the terms.
        kept: _Grants = []
        for when, terms in grants:
            if terms.mode is Outcome.APPROVAL_REQUIRED and len(side.roles) > 1:
                when = all_of(when, *(negation(held) for held, first in kept if first.mode is terms.mode))
            if terms.mode is not Outcome.DENY:
                kept.append((when, terms))
        return kept

    def _answer(self, answer: Answer) -> Iterator[tuple[Formula, Terms]]:
        """Mirrors `judges.rule_judge`."""
        shared = all_of(*(self._truth(check).true for check in answer.shared))
        earlier: list[tuple[Any, Truth]] = []
        for tier, checks in answer.steps:
            truths = [self._truth(check) for check in checks]
            fits = Truth(all_of(*(each.true for each in truths)), any_of(*(each.false for each in truths)))
            if tier.mode is not Outcome.DENY:
                passed = (fit.false if other.outranks(tier) else negation(fit.true) for other, fit in earlier)
                yield all_of(shared, *passed, fits.true, *map(self._affords, tier.limits)), terms_of(tier)
            earlier.append((tier, fits))

    def _affords(self, limit: Limit) -> Formula:
        """Whether an unspent budget covers the call."""
        amount = Known(1) if limit.argument is None else self._number("args", *limit.argument)
        cap = (
            self._number(*limit.max.split(".")) if isinstance(limit.max, str) else Known(Fraction(limit.max))
        )
        fits = [each.has_kind("number") for each in (amount, cap)]
        if limit.per == "tenant":
            fits.append(self._inputs.text("user.tenant").has_kind("string"))
        elif limit.per not in SCOPES:
            root, *fields = limit.per.split(".")
            owner = self._inputs.open_path(root, fields)
            fits.append(any_of(owner.has_kind("string"), owner.has_kind("number")))
        return all_of(*fits, amount.number >= 0, amount.number <= cap.number)

    def _number(self, root: str, *fields: str) -> Unknown:
        value = self._inputs.open_path(root, fields)
        value.expected = "number"
        return value


def _reaches(grants: _Grants, outcome: Outcome) -> Formula:
    return any_of(*(when for when, terms in grants if STRICTNESS[terms.mode] <= STRICTNESS[outcome]))


def _gives(grants: _Grants, outcome: Outcome) -> Formula:
    better = any_of(*(when for when, terms in grants if STRICTNESS[terms.mode] < STRICTNESS[outcome]))
    return all_of(outcome is Outcome.DENY or _reaches(grants, outcome), negation(better))
