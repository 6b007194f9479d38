"""Which rule a run asks for a tool or a reserved key, told from names alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hexgate.policy import PolicySet
from hexgate.policy.tree import ADMISSION, AGENT_KEYS, SKILL_KEYS, is_reserved
from hexgate.runtime import FREE

CONTROL_TOOLS = ("transfer_to_agent", "set_model_response", "finish_task", "task_completed", "preload_memory")
AGENT_TOOL = AGENT_KEYS["tool"]
# The tool through which ADK takes each gated step. An agent that is used as a tool goes by its own name.
CARRIERS = {
    AGENT_KEYS["handoff"]: "transfer_to_agent",
    SKILL_KEYS["instructions"]: "load_skill",
    SKILL_KEYS["resource"]: "load_skill_resource",
    SKILL_KEYS["script"]: "run_skill_script",
}
_CARRIED = {tool: gate for gate, tool in CARRIERS.items()}
_WAYS = {gate: way for way, gate in (AGENT_KEYS | SKILL_KEYS).items()}


def gate_of(key: str) -> str:
    return key if key == ADMISSION else key[: key.index(":") + 1]


def route_of(policy: PolicySet, tool: str, *, is_agent: bool = False) -> str | None:
    """`Call.route`, ahead of the arguments. A gated carrier is free, as the key that it leads to decides."""
    if _CARRIED.get(tool) in policy.tree.gates:
        return FREE
    return routed(policy, tool, {}, None, recorded=AGENT_TOOL + tool if is_agent else None)[0]


def routed(
    policy: PolicySet,
    tool: str,
    args: Mapping[str, Any],
    agent: str | None,
    root: str | None = None,
    recorded: str | None = None,
) -> tuple[str | None, Mapping[str, Any]]:
    """`Call.route` for a tool of this name, and the arguments that its rule would be shown.

    `recorded` is the route that the call took under another policy, which tells what kind of tool it is.
    """
    if tool == ADMISSION:
        return (None if tool in policy.tree.gates else FREE), {"agent": agent, **args}
    key = recorded or _key(policy, tool, args)
    gate, target = key and gate_of(key), key.partition(":")[2]
    asked = gate and gate != ADMISSION and policy.asks(gate, target)
    if not asked or (gate in policy.tree.gates and target == root and not policy.names(key)):
        return (FREE if tool in CONTROL_TOOLS or is_reserved(tool) or recorded == FREE else None), args
    about = {"skill": target} if gate in SKILL_KEYS.values() else {"agent": agent, "target": target}
    route = key if key != tool else None if gate in policy.tree.gates else FREE
    return route, {**about, "via": _WAYS[gate], **args}


def _key(policy: PolicySet, tool: str, args: Mapping[str, Any]) -> str:
    if is_reserved(tool):
        return tool
    if gate := _CARRIED.get(tool):
        return f"{gate}{args.get('agent_name' if tool in CONTROL_TOOLS else 'skill_name')}"
    key = AGENT_TOOL + tool
    forbidden = any(key in forbid.tools for forbid in policy.forbids_for(key))
    return key if forbidden or (policy.tree.gates and policy.names(key)) else ""
