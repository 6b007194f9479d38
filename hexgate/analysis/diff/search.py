"""Settles one question: by a call that the engine confirms, by a proof, or not at all."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Hashable, Iterable
from functools import cache, partial
from typing import NamedTuple

import z3

from hexgate.analysis.diff.actions import Action
from hexgate.analysis.diff.coverage import rules_of
from hexgate.analysis.diff.examples import Example, Verdict, tidied, tried
from hexgate.analysis.diff.inputs import Vocabulary
from hexgate.analysis.diff.logic import Unmodelled
from hexgate.analysis.diff.questions import Goal, Question, goals
from hexgate.analysis.diff.sides import Caller, Side, outline, role_name, tests_in
from hexgate.analysis.diff.solver import Problem
from hexgate.analysis.diff.terms import counter
from hexgate.policy import PolicySet

_REMEMBERED = 8
_OUTLINE_SECONDS = 1.0
_OUT_OF_TIME = "the solver ran out of time"


class Shown(NamedTuple):
    example: Example
    verdicts: tuple[Verdict, Verdict]


# A string says why the goal is undecided. A goal that no call meets is left out.
Findings = dict[Goal, Shown | str]


class Searcher:
    def __init__(
        self, policies: tuple[PolicySet, PolicySet], vocabulary: Vocabulary, deadline: float
    ) -> None:
        self._policies = policies
        self._problem = partial(Problem, vocabulary=vocabulary, deadline=deadline)
        self._deadline = deadline
        self._counters = tuple(
            {counter(limit) for rule in rules_of(each.tree) for tier in rule.tiers for limit in tier.limits}
            for each in policies
        )
        self._outlines: dict[tuple[Side, Side], list[Goal]] = {}
        self._recent: dict[Hashable, deque[Example]] = {}

    def findings(self, question: Question, caller: Caller, action: Action) -> Findings:
        reads = frozenset().union(*(test.reads for test in tests_in(*question.sides)))
        problem = cache(lambda: self._problem(question, caller))
        found: Findings = {}
        for goal in self._open_goals(question, reads):
            # One edit to what many rules share is mostly shown by the same few arguments.
            recent = self._recent.setdefault((goal, reads), deque(maxlen=_REMEMBERED))
            roles = tuple(map(role_name, caller))
            reused = (each._replace(roles=roles, name=None) for each in recent)
            finding: Shown | str | None = self.confirmed(goal, action, reused)
            if finding is None:
                try:
                    finding = _OUT_OF_TIME if self._late() else self._solved(problem(), goal, action)
                except (Unmodelled, z3.Z3Exception, RecursionError) as error:
                    finding = str(error)
                if isinstance(finding, Shown):
                    recent.appendleft(finding.example)
            if finding is not None:
                found[goal] = finding
        return found

    def confirmed(self, goal: Goal, action: Action, examples: Iterable[Example]) -> Shown | None:
        """The first of `examples` that meets `goal` on the real engine."""
        for example in examples:
            old, new = verdicts = (
                tried(self._policies[0], action, example),
                tried(self._policies[1], action, example),
            )
            tight, loose = (old, new) if goal.looser else (new, old)
            if goal.met_by(tight.terms, loose.terms, self._counters[goal.looser]):
                return Shown(example, verdicts)
        return None

    def _late(self) -> bool:
        return time.monotonic() >= self._deadline

    def _open_goals(self, question: Question, reads: frozenset[str]) -> list[Goal]:
        """The goals that remain possible whatever the tests that both sides share may mean."""
        sides = outline(*question.sides)
        if sides not in self._outlines:
            remaining = list(dict.fromkeys(goals(sides, self._counters)))
            # An outline has no caller, so it cannot speak of the caller's roles.
            if not self._late() and not reads & {"user.roles"}:
                try:
                    problem = self._problem(Question(sides), ())
                    remaining = [
                        goal
                        for goal in remaining
                        if problem.possible(goal, self._counters[goal.looser], _OUTLINE_SECONDS) is not False
                    ]
                except (Unmodelled, z3.Z3Exception, RecursionError):
                    pass
            self._outlines[sides] = remaining
        return self._outlines[sides]

    def _solved(self, problem: Problem, goal: Goal, action: Action) -> Shown | str | None:
        possible = problem.possible(goal, self._counters[goal.looser])
        if not possible:
            return _OUT_OF_TIME if possible is None else None
        shown = self.confirmed(goal, action, problem.examples())
        if shown is None:
            return next(iter(problem.doubts), "no call was found that shows it, and no proof that none does")
        example = tidied(shown.example, lambda each: self.confirmed(goal, action, [each]) is not None)
        return self.confirmed(goal, action, [example])
