"""A gate on a real store, driven as an adapter drives it, for states that an agent is slow to reach."""

import asyncio

from hexgate import HexgateContext, parse_policy_set
from hexgate.enforcer.attempts import Attempt, Translation
from hexgate.enforcer.gate import Gate
from hexgate.store import StoreError, records

OPEN = "default_policy: {mode: allow}\n"
HELD = OPEN + "tools: {pay: {mode: approval_required, approvers: [lead]}}\n"
ANA = HexgateContext(user_id="ana", session_id="s1")


def as_sent(args):
    return Translation(dict(args), dict(args))


class Desk:
    def __init__(self, policy=OPEN, **options):
        self.gate = Gate("bot", policy=parse_policy_set(policy, "policy.yaml"), **options)
        self.control, self.runs = self.gate.control, 0

    async def begin(self, caller=ANA):
        self.runs += 1
        self.run = await self.gate.begin(f"run{self.runs}", "app", caller)
        return self

    async def admit(self, tool="pay", args=None, *, agent="bot", translate=as_sent, **more):
        return await self.gate.admit(self.run, Attempt(tool, agent, args or {}, translate, **more))

    async def lets(self, *arguments, **more):
        return (await self.admit(*arguments, **more)).runs

    async def granted(self, *arguments, **more):
        """Makes a call that is held, has it approved, and gives the request's id."""
        request = (await self.admit(*arguments, **more)).decision.request_id
        return self.control.approve(request, user="dana", roles=["lead"]).id

    def records(self, kind="decision"):
        return list(self.control.audit.records(kind=kind))

    def is_sealed(self):
        return self.control.store.read(
            lambda tx: all(row.sealed == records.last(tx, row.number).seq for row in records.chains(tx))
        )

    def break_store(self, monkeypatch):
        async def submit(*arguments, **options):
            await asyncio.sleep(0)
            raise StoreError("the disk is full")

        monkeypatch.setattr(self.control.store, "submit", submit)


async def desk(*arguments, **options):
    return await Desk(*arguments, **options).begin()
