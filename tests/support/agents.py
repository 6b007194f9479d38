"""Short ways to build a governed agent and talk to it."""

from google.adk.agents import LlmAgent
from google.adk.sessions import InMemorySessionService
from google.genai import types

from hexgate import HexgateContext, parse_policy_set
from hexgate.adapters.google import HexgateRunner
from hexgate.testing import ScriptedModel


def scripted(name, *steps, **fields):
    return LlmAgent(name=name, model=ScriptedModel(steps), **fields)


def runner_for(root, policy, **options):
    """`policy` is YAML text, a path or None."""
    policy = parse_policy_set(policy, "policy.yaml") if isinstance(policy, str) else policy
    options = {
        "app_name": "app",
        "session_service": InMemorySessionService(),
        "auto_create_session": True,
    } | options
    return HexgateRunner(agent=root, policy=policy, **options)


def caller(*roles, user="ana", session="s1", **attributes):
    return HexgateContext(user_id=user, session_id=session, user_roles=roles, attributes=attributes)


def message(text="go"):
    return types.Content(role="user", parts=[types.Part(text=text)])


async def turn(runner, context=None, text="go", **options):
    events = runner.run_async(new_message=message(text), hexgate_context=context or caller(), **options)
    return [event async for event in events]


def records(runner, kind="decision", **equal):
    return list(runner.control.audit.records(kind=kind, **equal))
