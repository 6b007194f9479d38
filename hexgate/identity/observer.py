"""Tells a policy's `trust:` rules whether the agent meets them."""

from __future__ import annotations

from collections.abc import Callable

from hexgate.gate.action import Action
from hexgate.gate.observer import Observer
from hexgate.identity.trust import TrustChecker
from hexgate.policy import Plan
from hexgate.policy.engine.facts import TRUST
from hexgate.policy.engine.tree import TrustBar
from hexgate.runtime import Call


class TrustObserver(Observer):
    supplies = TRUST

    def __init__(self, checker: Callable[[], TrustChecker]) -> None:
        self._checker = checker

    async def gather(self, action: Action, call: Call, plan: Plan) -> dict[TrustBar, str | None] | None:
        return {bar: await self._unmet(bar) for bar in plan.bars} or None

    async def _unmet(self, bar: TrustBar) -> str | None:
        denial = await self._checker().check_async(**bar._asdict())
        return (
            None if denial is None else f"the agent is not trusted enough ({denial.reason}): {denial.detail}"
        )
