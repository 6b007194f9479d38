"""The policy of one agent: its answers, and the runs that it gates."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, Unpack

from hexgate.gate.sources import FixedPolicy, PolicySource
from hexgate.policy import PolicySet
from hexgate.policy.names import is_plain_name, named_call
from hexgate.runtime import NO_FACTS, Call, Decision, HexgateContext, UsageError
from hexgate.runtime.context import NOBODY, current_scope

if TYPE_CHECKING:
    from hexgate.enforcer.assembly import Assembly
    from hexgate.enforcer.options import GateOptions
    from hexgate.gate.resume import Resume
    from hexgate.gate.run import Run
    from hexgate.integrity.topology import Topology


class PolicyEnforcer:
    """Answers from `policy`, which may be replaced at any time. `agent_name` is `agent` in expressions.

    It opens the store and the signing key only when it is first asked to gate a run.
    """

    def __init__(self, policy: PolicySet, *, agent_name: str | None = None) -> None:
        if not isinstance(policy, PolicySet):
            raise UsageError("PolicyEnforcer takes a PolicySet, which load_policy_set(path) gives")
        self.source: PolicySource = FixedPolicy(policy)
        self.agent_name = agent_name

    @classmethod
    def for_agent(
        cls, name: str, topology: Topology | None = None, /, **options: Unpack[GateOptions]
    ) -> Self:
        """The enforcer that a runner's options describe. A fault in any of them is raised here."""
        from hexgate.enforcer.assembly import Assembly

        parts = Assembly(name, topology, options)
        enforcer = cls(parts.source.policy, agent_name=name)
        enforcer.source, enforcer.parts = parts.source, parts
        return enforcer

    @property
    def policy(self) -> PolicySet:
        return self.source.policy

    @policy.setter
    def policy(self, policy: PolicySet) -> None:
        self.source = FixedPolicy(policy)

    @cached_property
    def parts(self) -> Assembly:
        from hexgate.enforcer.assembly import Assembly

        return Assembly(self.agent_name or "agent", None, {"policy": self.policy})

    def decide(self, tool: str, args: Mapping[str, Any], *, kind: str | None = None) -> Decision:
        """What the policy says to this call by the current caller, or by one with no roles if there is none.

        It reads and writes no store, so bans are not seen and budgets count as unspent. `kind` says what
        the name stands for, where the name alone does not: `tool`, `control` or `agent_tool`.
        """
        policy, caller = self.source.policy, current_scope.get().caller or NOBODY
        if kind is None and (tool in policy.plain_names or is_plain_name(policy, tool)):
            return policy.evaluate(Call(tool, args, caller, self.agent_name, None, NO_FACTS))
        return policy.evaluate(named_call(policy, tool, args, caller, self.agent_name, kind))

    async def begin(
        self,
        caller: HexgateContext,
        *,
        app: str,
        run_id: str,
        resume: Resume | None = None,
        continues: bool = False,
    ) -> Run:
        """Start a run, for a framework whose runs do not fit in one block. See `Run` for what must follow."""
        return await self.parts.gate.begin(self.source, caller, app, run_id, resume, continues)

    @asynccontextmanager
    async def run(
        self, caller: HexgateContext, *, app: str, run_id: str, resume: Resume | None = None
    ) -> AsyncIterator[Run]:
        """A run that is sure to end. If the caller is not admitted, it refuses every call."""
        run = await self.begin(caller, app=app, run_id=run_id, resume=resume)
        try:
            await run.admit()
            yield run
        finally:
            await run.end()
