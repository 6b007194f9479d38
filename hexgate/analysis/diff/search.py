"""Settles one question: by a call that the engine confirms, by a proof, or not at all."""

from __future__ import annotations

import ctypes
import time
from collections import deque
from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

import z3

from hexgate.analysis.diff.actions import Action
from hexgate.analysis.diff.coverage import rules_of
from hexgate.analysis.diff.examples import Example, Verdict, tidied, tried
from hexgate.analysis.diff.inputs import Vocabulary
from hexgate.analysis.diff.logic import Unmodelled
from hexgate.analysis.diff.questions import Goal, Question, goals
from hexgate.analysis.diff.sides import Caller, Side, role_name, tests_in
from hexgate.analysis.diff.solver import Problem
from hexgate.analysis.diff.terms import counter
from hexgate.policy import PolicySet

# Recursion that runs out inside a call into Z3 comes back as an `ArgumentError`.
_FAILURES = (Unmodelled, z3.Z3Exception, RecursionError, ctypes.ArgumentError)
_REMEMBERED = 8
_OUTLINE_SECONDS = 1.0
_OUT_OF_TIME = "the solver ran out of time"


class Shown(NamedTuple):
    example: Example
    verdicts: tuple[Verdict, Verdict]


# A string says why a goal is undecided, and None that no call meets it.
Finding = Shown | str | None


class Searcher:
    def __init__(
        self, policies: tuple[PolicySet, PolicySet], vocabulary: Vocabulary, deadline: float
    ) -> None:
        self._policies = policies
        self._problem = lru_cache(maxsize=1)(partial(Problem, vocabulary=vocabulary, deadline=deadline))
        self._deadline = deadline
        self._counters = tuple(
            {counter(limit) for rule in rules_of(each.tree) for tier in rule.tiers for limit in tier.limits}
            for each in policies
        )
        self._outlines: dict[tuple[Side, Side], list[Goal]] = {}
        self._findings: dict[tuple[Question, Goal], Finding] = {}
        self._recent: dict[Hashable, deque[Example]] = {}

    def open_goals(self, outline: tuple[Side, Side]) -> list[Goal]:
        """The goals that remain possible whatever the tests that both sides share may mean."""
        if outline not in self._outlines:
            remaining = list(dict.fromkeys(goals(outline, self._counters)))
            # An outline has no caller, so it cannot speak of the caller's roles.
            if not self.late() and not any("user.roles" in test.reads for test in tests_in(*outline)):
                with suppress(*_FAILURES):
                    possible = self._problem(Question(outline), ()).possible
                    remaining = [
                        goal
                        for goal in remaining
                        if possible(goal, self._counters[goal.looser], _OUTLINE_SECONDS) is not False
                    ]
            self._outlines[outline] = remaining
        return self._outlines[outline]

    def finding(self, question: Question, goal: Goal, caller: Caller, action: Action) -> Finding:
        """An example is for the caller and action with which the question was first asked."""
        if (question, goal) not in self._findings:
            # One edit to what many rules share is mostly shown by the same few arguments.
            reads = frozenset().union(*(test.reads for test in tests_in(*question.sides)))
            recent = self._recent.setdefault((goal, reads), deque(maxlen=_REMEMBERED))
            reused = (each._replace(roles=tuple(map(role_name, caller)), name=None) for each in recent)
            found: Finding = self.confirmed(goal, action, reused)
            if found is None:
                try:
                    found = _OUT_OF_TIME if self.late() else self._solved(question, goal, caller, action)
                except _FAILURES as error:
                    found = str(error)
                if isinstance(found, Shown):
                    recent.appendleft(found.example)
            self._findings[question, goal] = found
        return self._findings[question, goal]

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

    def late(self) -> bool:
        return time.monotonic() >= self._deadline

    def _solved(self, question: Question, goal: Goal, caller: Caller, action: Action) -> Finding:
        problem = self._problem(question, caller)
        possible = problem.possible(goal, self._counters[goal.looser])
        if not possible:
            return _OUT_OF_TIME if possible is None else None
        shown = self.confirmed(goal, action, problem.examples())
        if shown is None:
            return next(iter(problem.doubts), "no call was found that shows it, and no proof that none does")
        example = tidied(shown.example, lambda each: self.confirmed(goal, action, [each]) is not None)
        return self.confirmed(goal, action, [example])
