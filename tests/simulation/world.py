"""A random agent and policy from a seed, and the invariants that must hold whatever is done to its run."""

import asyncio
import json
import random
from collections import Counter
from typing import NamedTuple

from fastapi.openapi.models import APIKey
from google.adk.agents import ParallelAgent, SequentialAgent
from google.adk.auth import AuthConfig, AuthCredential, AuthCredentialTypes
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import AgentTool

from hexgate import ApprovalError, StoreError
from hexgate.testing import call
from tests.adapters.parts import answer, calls_in, transfer
from tests.support.agents import caller, message, runner_for, scripted

AUTH = AuthConfig(auth_scheme=APIKey(**{"in": "header", "name": "X-Key"}), credential_key="bank")
KEY = AuthCredential(auth_type=AuthCredentialTypes.API_KEY, api_key="k")
SIGNED_IN = AUTH.model_copy(update={"exchanged_auth_credential": KEY}).model_dump(
    mode="json", by_alias=True, exclude_none=True
)
CAP = 12
LIMITS = [{"sum": "args.amount", "max": CAP, "per": "user"}]
RULES = {
    "allow": {"mode": "allow"},
    "deny": {"mode": "deny"},
    "small": {"mode": "allow", "constraints": ["args.amount <= 4"]},
    "capped": {"mode": "allow", "limits": LIMITS},
    "held": {"mode": "approval_required", "limits": LIMITS},
    "after": {"mode": "allow", "constraints": ['"plain" in run.tools_succeeded']},
}
TOOLS = ("plain", "waits", "fails", "raises", "signs_in")
SHAPES = ("one", "one", "steps", "parallel", "agent_tool", "transfer")


class Effect(NamedTuple):
    tool: str
    id: int
    amount: int


class World:
    """Each call has an `id` of its own. `replies` has the ids of each reply, in the model's order."""

    def __init__(self, seed, *, allow_all=False):
        self.random = pick = random.Random(seed)
        self.seed, self.effects, self.replies, self.approved = seed, [], [], set()
        self.user = f"user-{pick.random()}-{id(self)}"
        self.rules = {tool: "allow" if allow_all else pick.choice(list(RULES)) for tool in TOOLS}
        self.has_handler, self.has_callback = pick.random() < 0.4, pick.random() < 0.3
        self.root = self._root(pick.choice(SHAPES))

    def _tools(self):
        def did(tool, id, amount):
            self.effects.append(Effect(tool, id, amount))

        def plain(id: int, amount: int, note: str = ""):
            did("plain", id, amount)
            return "line " * len(note)

        async def waits(id: int, amount: int, note: str = ""):
            did("waits", id, amount)
            await asyncio.sleep(0)

        def fails(id: int, amount: int, note: str = ""):
            did("fails", id, amount)
            return {"status": "error"}

        def raises(id: int, amount: int, note: str = ""):
            did("raises", id, amount)
            raise OSError

        def signs_in(id: int, amount: int, tool_context, note: str = ""):
            if not tool_context.get_auth_response(AUTH):
                tool_context.request_credential(AUTH)
                return {"pending": True}
            return did("signs_in", id, amount)

        return [plain, waits, fails, raises, signs_in]

    def _agent(self, name, *last, tools=(), **fields):
        pick, steps = self.random, []
        for _ in range(pick.randint(1, 2)):
            first = sum(map(len, self.replies))
            self.replies.append(ids := list(range(first, first + pick.randint(1, 4))))
            steps.append([self._call(id) for id in ids])
        if self.has_callback:
            fields["before_tool_callback"] = lambda **given: None
        handled = {"on_tool_error_callback": lambda **given: {"error": "handled"}}
        return scripted(name, *steps, *last, tools=[*self._tools(), *tools], **handled, **fields)

    def _call(self, id):
        pick = self.random
        args = {"id": id, "amount": pick.randint(1, 8), "note": "word " * pick.choice([0, 0, 0, 2000])}
        if pick.random() < 0.08:
            del args["amount"]
        return call(pick.choices(TOOLS, [4, 3, 2, 2, 1])[0], **args)

    def _root(self, shape):
        self.shape = shape
        if shape in ("steps", "parallel"):
            kind = SequentialAgent if shape == "steps" else ParallelAgent
            return kind(name="root", sub_agents=[self._agent("one"), self._agent("two")])
        if shape == "agent_tool":
            return self._agent("root", call("helper", request="go"), tools=[AgentTool(self._agent("helper"))])
        if shape == "transfer":
            return self._agent("root", transfer("helper"), sub_agents=[self._agent("helper")])
        return self._agent("root")

    def bare(self):
        return Runner(
            agent=self.root,
            app_name="app",
            session_service=InMemorySessionService(),
            auto_create_session=True,
        )

    def gated(self):
        async def handler(decision):
            await asyncio.sleep(0)
            self.approved |= {decision.args["id"]} if decision.args["id"] % 3 else set()
            return decision.args["id"] in self.approved

        rules = {tool: RULES[rule] for tool, rule in self.rules.items()} | {"helper": RULES["allow"]}
        self.runner = runner_for(
            self.root, json.dumps({"tools": rules}), approval_handler=handler if self.has_handler else None
        )
        self.control = self.runner.control
        return self.runner

    async def play(self, runner):
        """One message, then each sign-in that it asks for, and then each request, which is approved."""
        await self._send(runner, runner.run_async(new_message=message(), user_id=self.user, session_id="s"))
        if hasattr(runner, "control"):
            try:
                mine = [each for each in self.control.requests() if each.user_id == self.user]
                for request in reversed(mine):
                    self.approved.add(request.args["id"])
                    self.control.approve(request.id, user="dana")
                    context = caller(user=self.user, session="s")
                    await self._send(runner, runner.resume_async(request.id, hexgate_context=context))
            except (ApprovalError, StoreError):
                pass

    async def _send(self, runner, events):
        for asked in calls_in([event async for event in events]):
            if asked.name == "adk_request_credential":
                reply = answer(asked, **SIGNED_IN)
                async for _ in runner.run_async(new_message=reply, user_id=self.user, session_id="s"):
                    pass

    def check(self):
        records = list(self.control.audit.records(user=self.user))
        allowed = {
            f"{each['chain']}:{each['seq']}": each
            for each in records
            if each["kind"] == "decision" and each["outcome"] == "allow"
        }
        outcomes = [each for each in records if each["kind"] == "outcome"]
        assert Counter(each["decision"] for each in outcomes) == Counter(allowed.keys()), "one outcome each"

        took_effect = [allowed[each["decision"]] for each in outcomes if each.get("effect", True)]
        on_record = [
            (each["tool"], each["args"]["id"], each["args"].get("amount"))
            for each in took_effect
            if each["tool"] in TOOLS
        ]
        # Where nothing is counted, ADK itself answers a call that lacks an argument.
        assert Counter(self.effects) == Counter(each for each in on_record if each[2]), (
            "the log says what ran"
        )

        spent = {each.meter.rule: each.used for each in self.control.budgets(search=self.user)}
        for tool, rule in self.rules.items():
            ran = [each for each in self.effects if each.tool == tool]
            total = sum(each.amount for each in ran)
            assert spent.get(tool, 0) == (total if "limits" in RULES[rule] else 0) <= CAP, (
                "only effects are charged"
            )
            assert not ran or rule != "deny"
            assert all(each.amount <= 4 for each in ran) or rule != "small"
            if rule == "held":
                assert {each.id for each in ran} <= self.approved
            if rule == "after" and ran:
                assert "plain" in [each.tool for each in self.effects[: self.effects.index(ran[0])]]

        # A call that waits for a request or a sign-in comes back later, and a resume plays the script again.
        if self.has_handler or "held" not in self.rules.values():
            started = [each.id for each in self.effects if each.tool != "signs_in"]
            for reply in self.replies:
                order = list(dict.fromkeys(id for id in started if id in reply))
                assert order == sorted(order) or started.count(order[0]) > 1, "the order is the model's"
