"""Resuming by a message, under a runner that is not Hexgate's."""

import pytest
from google.adk.agents import SequentialAgent
from google.adk.apps import App
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool
from google.adk.workflow import START, Workflow
from google.genai import types

from hexgate import Control, parse_policy_set
from hexgate.adapters.google import protect, resume_message
from hexgate.testing import call
from tests.approvals.shop import Shop, last_words, refund
from tests.support.agents import message

POLICY = """
roles:
  support:
    default_policy: {mode: allow}
    tools:
      refund: {mode: approval_required}
"""


class Host:
    """An app in which ana's refund waits for approval, after a lookup."""

    def __init__(self, shape="agent"):
        self.shop, self.roles = Shop(), ["support"]
        clerk, first = self.shop.agent("clerk", refund()), self.shop.agent("first", call("lookup"))
        root = {
            "agent": lambda: self.shop.agent("root", call("lookup"), refund()),
            "delegate": lambda: self.shop.agent(
                "root",
                call("lookup"),
                call("clerk", request="go"),
                tools=[self.shop.lookup, AgentTool(clerk)],
            ),
            "steps": lambda: SequentialAgent(name="root", sub_agents=[first, clerk]),
            "graph": lambda: Workflow(name="root", edges=[(START, first, clerk)]),
        }[shape]()
        policy = parse_policy_set(POLICY, "policy.yaml")
        app = protect(App(name="shop", root_agent=root), roles=lambda _: self.roles, policy=policy)
        self.runner = InMemoryRunner(app=app)
        self.runner.auto_create_session = True

    async def send(self, content, user="ana", session="s1"):
        events = self.runner.run_async(user_id=user, session_id=session, new_message=content)
        return [event async for event in events]

    async def hold(self, *, approved=True):
        await self.send(message())
        (request,) = Control().requests()
        if approved:
            Control().approve(request.id, user="dana", roles=[])
        return resume_message(request.id)


@pytest.mark.parametrize("shape", ["agent", "delegate", "steps", "graph"])
async def test_the_message_runs_the_held_call_once(shape):
    host = Host(shape)
    resuming = await host.hold()

    await host.send(resuming)
    await host.send(resuming)

    assert host.shop.done == ["lookup", 500]


async def test_the_message_is_no_approval():
    host = Host()

    events = await host.send(await host.hold(approved=False))

    assert host.shop.done == ["lookup"]
    assert "is pending" in last_words(events)


@pytest.mark.parametrize("sender", [{"user": "bo"}, {"session": "s2"}])
async def test_only_the_requester_resumes_and_only_in_that_session(sender):
    host = Host()

    events = await host.send(await host.hold(), **sender)

    assert host.shop.done == ["lookup"]
    assert "another user or session" in last_words(events)


async def test_a_requester_who_has_lost_the_role_cannot_resume():
    host = Host()
    resuming = await host.hold()
    host.roles = []

    await host.send(resuming)

    assert host.shop.done == ["lookup"]


async def test_a_message_that_says_more_is_an_ordinary_turn():
    host = Host("steps")
    resuming = await host.hold()

    await host.send(types.Content(role="user", parts=[*resuming.parts, types.Part(text="And more.")]))

    assert host.shop.done.count("lookup") == 2
