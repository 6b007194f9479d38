"""From a name to what it stands for, where a person asks about a call and no agent is there to say."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from hexgate.policy.engine.facts import NOW
from hexgate.policy.engine.policy_set import MAX_TOOL_NAME, PolicySet
from hexgate.policy.engine.routing import AS_TOOL, HANDOFF, route, shown_arguments
from hexgate.policy.engine.tree import ADMISSION, AGENT_KEYS, ALIASES, MODEL, SKILL_KEYS, is_reserved
from hexgate.runtime import FREE, NO_FACTS, Call, HexgateContext, UsageError
from hexgate.runtime.call import Kind, Subject

TRANSFER = "transfer_to_agent"
# An application's own function may well have one of these names, so a name alone is taken for that.
_COMMON_NAMES = ("finish_task", "task_completed")
CONTROL_TOOLS = (TRANSFER, "set_model_response", "preload_memory", "adk_handle_model_error", *_COMMON_NAMES)
# The tool through which ADK takes each gated step. An agent that is used as a tool goes by its own name.
CARRIERS = {
    AGENT_KEYS[HANDOFF]: TRANSFER,
    SKILL_KEYS["instructions"]: "load_skill",
    SKILL_KEYS["resource"]: "load_skill_resource",
    SKILL_KEYS["script"]: "run_skill_script",
}
# What a person can say that a name is. These are the words of `coverage()`.
KINDS = ("tool", "control", "agent_tool")
AGENT_TOOL = AGENT_KEYS[AS_TOOL]
_MAX_KNOWN = 20_000
_CARRIED = {tool: prefix for prefix, tool in CARRIERS.items()}
_WAYS = {prefix: via for via, prefix in (AGENT_KEYS | SKILL_KEYS).items()}


def prefix_of(key: str) -> str:
    return key if key in (ADMISSION, MODEL) else key[: key.index(":") + 1]


def keyed_subject(key: str, tool: str = "") -> Subject:
    """What a reserved key stands for, reached through `tool` if one is given."""
    if key in (ADMISSION, MODEL):
        return Subject(Kind.ADMISSION if key == ADMISSION else Kind.MODEL)
    prefix = prefix_of(key)
    kind = Kind.AGENT if prefix in AGENT_KEYS.values() else Kind.SKILL
    return Subject(kind, tool, key.removeprefix(prefix), _WAYS[prefix])


def named_subject(policy: PolicySet, name: str, args: Mapping[str, Any], kind: str | None = None) -> Subject:
    """What `name` stands for. With no `kind`, that is told from ADK's names and from the policy's keys."""
    if kind not in (None, *KINDS):
        raise UsageError(f"kind is one of {', '.join(KINDS)}")
    if is_reserved(name):
        return keyed_subject(name)
    if kind in (None, "control") and (prefix := _CARRIED.get(name)):
        target = args.get("agent_name" if name == TRANSFER else "skill_name")
        return keyed_subject(f"{prefix}{target}", name)
    if kind == "control" or (kind is None and name in CONTROL_TOOLS and name not in _COMMON_NAMES):
        return Subject(Kind.CONTROL, name)
    if kind == "agent_tool" or (kind is None and _names_an_agent(policy, name)):
        return keyed_subject(AGENT_TOOL + name, name)
    return Subject(Kind.TOOL, name)


def recorded_subject(policy: PolicySet, tool: str, args: Mapping[str, Any], recorded: str | None) -> Subject:
    """What a call was, going by the route that it took under another policy."""
    if recorded and recorded.startswith(ALIASES):
        return Subject(Kind.TOOL, tool, aliases=tuple(recorded.removeprefix(ALIASES).split(",")))
    if recorded:
        return keyed_subject(recorded, tool)
    # ADK's control tools always have a route, so one of their names without it is the application's own.
    kind = "control" if recorded == FREE else "tool" if tool in CONTROL_TOOLS else None
    return named_subject(policy, tool, args, kind)


def named_call(
    policy: PolicySet,
    name: str,
    args: Mapping[str, Any],
    caller: HexgateContext,
    agent: str | None,
    kind: str | None = None,
) -> Call:
    """The call that a run would put to the policy."""
    subject = named_subject(policy, name, args, kind)
    found = route(policy, subject)
    facts = {NOW: time.time()} if NOW in policy.facts else NO_FACTS
    return Call(found.tool, shown_arguments(subject, found, args, agent), caller, agent, found.route, facts)


def is_plain_name(policy: PolicySet, name: str) -> bool:
    """Whether `named_call` asks the tool's own rule and adds no argument or fact, whatever the arguments are."""
    # The evaluator denies a name that is not text.
    if not isinstance(name, str) or name in policy.plain_names:
        return True
    is_plain = named_subject(policy, name, {}).kind is Kind.TOOL and NOW not in policy.facts
    if is_plain and len(policy.plain_names) < _MAX_KNOWN and len(name) <= MAX_TOOL_NAME:
        policy.plain_names.add(name)
    return is_plain


def route_ahead(policy: PolicySet, name: str, kind: str | None = None) -> str | None:
    """`Call.route` before the arguments are known. A gated carrier is free, as the key that it leads to decides."""
    if kind != "tool" and _CARRIED.get(name) in policy.tree.gates:
        return FREE
    return route(policy, named_subject(policy, name, {}, kind)).route


def _names_an_agent(policy: PolicySet, name: str) -> bool:
    key = AGENT_TOOL + name
    forbidden = any(key in forbid.tools for forbid in policy.forbids_for(key))
    return forbidden or (bool(policy.tree.gates) and policy.names(key))
