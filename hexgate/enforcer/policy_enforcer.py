"""Decisions for the current caller, with no effects."""

from collections.abc import Mapping
from typing import Any

from hexgate.policy import PolicySet
from hexgate.runtime import NO_FACTS, Call, Decision, UsageError
from hexgate.runtime.context import NOBODY, current_scope

_new = tuple.__new__


class PolicyEnforcer:
    """Answers from `policy`, which may be replaced at any time. `agent_name` is `agent` in expressions."""

    __slots__ = ("agent_name", "policy")

    def __init__(self, policy: PolicySet, *, agent_name: str | None = None) -> None:
        if not isinstance(policy, PolicySet):
            raise UsageError("PolicyEnforcer takes a PolicySet, which load_policy_set(path) gives")
        self.policy = policy
        self.agent_name = agent_name

    def decide(self, tool: str, args: Mapping[str, Any]) -> Decision:
        """What the policy says to this call by the current caller, or by one with no roles if there is none.

        It reads and writes no store, so bans are not seen and budgets count as unspent.
        """
        caller = current_scope.get().caller or NOBODY
        return self.policy.evaluate(_new(Call, (tool, args, caller, self.agent_name, None, NO_FACTS)))
