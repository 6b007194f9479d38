"""A gate on a real store, driven one action at a time, for states that an agent is slow to reach."""

import inspect

from hexgate import HexgateContext, PolicyEnforcer, parse_policy_set
from hexgate.audit import records
from hexgate.gate.action import Action, Form, as_sent
from hexgate.gate.refusals import Refusal
from hexgate.runtime.call import Kind, Subject
from hexgate.runtime.threads import running_future
from hexgate.store import StoreError

OPEN = "default_policy: {mode: allow}\n"
HELD = OPEN + "tools: {pay: {mode: approval_required, approvers: [lead]}}\n"
ANA = HexgateContext(user_id="ana", session_id="s1")


def control_tool(name="pay"):
    return Subject(Kind.CONTROL, name)


class Harness:
    """`ran` has the name and arguments of each tool that really ran. `observers` join each run that begins."""

    def __init__(self, policy=OPEN, observers=(), **options):
        self.enforcer = PolicyEnforcer.for_agent(
            "bot", policy=parse_policy_set(policy, "policy.yaml"), **options
        )
        self.enforcer.parts.gate.observers.extend(lambda run, each=each: each for each in observers)
        self.control, self.runs, self.ran = self.enforcer.parts.control, 0, []

    async def begin(self, caller=ANA, **more):
        self.runs += 1
        self.run = await self.enforcer.begin(caller, **{"app": "app", "run_id": f"run{self.runs}"} | more)
        return self

    async def resume(self, request):
        return await self.begin(resume=await self.enforcer.parts.gate.find_resume(request, ANA, "app"))

    async def call(self, tool="pay", args=None, *, gives="done", agent="bot", translate=as_sent, **more):
        """The result or the refusal. `gives` is the tool's result, an error to raise, or an async function to run."""
        subject = tool if isinstance(tool, Subject) else Subject(Kind.TOOL, tool)
        action = Action(subject, agent, args or {}, translate, **more)
        if action.form is not Form.CALL:
            return await self.run.check(action)

        async def execute(passed):
            self.ran.append((subject.tool, passed))
            if isinstance(gives, BaseException):
                raise gives
            return await gives() if inspect.iscoroutinefunction(gives) else gives

        return await self.run.call(action, execute)

    async def lets(self, *arguments, **more):
        before = len(self.ran)
        let = not isinstance(await self.call(*arguments, **more), Refusal)
        assert (
            len(self.ran) > before
            if let and more.get("form", Form.CALL) is Form.CALL
            else len(self.ran) == before
        )
        return let

    async def granted(self, *arguments, **more):
        """Makes a call that is held, has it approved, and gives the request's id."""
        request = (await self.call(*arguments, **more)).decision.request_id
        return self.control.approve(request, user="dana", roles=["lead"]).id

    async def held_inside(self, outer, **how):
        """Makes a call of `outer`, in which `pay` is held and then approved, and gives the request's id."""
        requests = []

        async def pay():
            requests.append(await self.granted(args={"n": 8}))

        await self.call(outer, {"n": 1}, gives=pay, **how)
        return requests[0]

    def records(self, kind="decision"):
        return list(self.control.audit.records(kind=kind))

    def is_sealed(self):
        return self.control.store.read(
            lambda tx: all(row.sealed == records.last(tx, row.number).seq for row in records.chains(tx))
        )

    def break_store(self, monkeypatch):
        def start(*arguments, **options):
            failed = running_future()
            failed.set_exception(StoreError("the disk is full"))
            return failed

        monkeypatch.setattr(self.control.store, "start", start)


async def started(*arguments, **options):
    return await Harness(*arguments, **options).begin()
