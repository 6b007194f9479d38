"""What `hexgate test` does, as assertions for pytest or any other test runner."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hexgate.analysis.calls import make_call
from hexgate.analysis.cases import Case, load_suites, run_case, run_cases
from hexgate.analysis.locating import find_policies
from hexgate.policy import PolicySet, load_policy_set
from hexgate.runtime import Decision, Outcome

Location = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class PolicyCase:
    policy: PolicySet
    case: Case

    def __str__(self) -> str:
        return self.case.name

    def check(self) -> None:
        """Raises `AssertionError` unless the case gets the outcome that it expects."""
        __tracebackhide__ = True
        result = run_case(self.policy, self.case)
        if not result.passed:
            raise AssertionError(str(result))


def policy_cases(policy: Location | None = None) -> list[PolicyCase]:
    """The cases kept beside a policy, to parametrize a test with. Having none is an error, not a pass."""
    return [PolicyCase(loaded, case) for loaded, cases in _suites(policy) for case in cases]


def assert_covered(policy: Location | None = None) -> None:
    """Raises `AssertionError` if a tier or a forbid decides none of the cases kept beside the policy."""
    __tracebackhide__ = True
    uncovered = [part for suite in _suites(policy) for part in run_cases(*suite).uncovered.items()]
    if uncovered:
        raise AssertionError("\n".join(f"not covered: {span}: {text}" for span, text in uncovered))


def assert_outcome(
    policy: PolicySet | Location,
    tool: str,
    args: Mapping[str, Any] | None = None,
    *,
    expect: str,
    **caller: Any,
) -> Decision:
    """One case, written in Python. `caller` takes `roles`, `user`, `tenant` and the other keys of a case."""
    __tracebackhide__ = True
    loaded = policy if isinstance(policy, PolicySet) else load_policy_set(policy)
    decision = loaded.evaluate(make_call(loaded, tool, args, **caller))
    if decision.outcome is not Outcome(expect):
        raise AssertionError(
            f"expected {expect}, got {decision.outcome}: {decision.reason} ({decision.rule})"
        )
    return decision


def _suites(policy: Location | None) -> list[tuple[PolicySet, list[Case]]]:
    return list(load_suites(find_policies(None if policy is None else Path(policy))).values())
