"""Which rule a tool is asked under: its own, none, or the key of the agent or skill that it leads to."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.tools import AgentTool, BaseTool, FunctionTool
from google.adk.tools.set_model_response_tool import SetModelResponseTool

from hexgate.adapters.google import private
from hexgate.enforcer.attempts import Translation
from hexgate.policy import PolicySet
from hexgate.policy.tree import AGENT_KEYS, SKILL_KEYS, is_reserved
from hexgate.runtime import FREE

HANDOFF, AS_TOOL = "handoff", "tool"
TRANSFER = "transfer_to_agent"
REACH_ARGUMENTS = ("agent", "target", "via")
# Every effect of these agents is a call that comes to the gate.
TRANSPARENT = (LlmAgent, private.SequentialAgent, private.ParallelAgent, private.LoopAgent)

_CONTROL_FUNCTIONS = (TRANSFER, "task_completed")
_SKILL_TOOLS = {
    "LoadSkillTool": "instructions",
    "LoadSkillResourceTool": "resource",
    "RunSkillScriptTool": "script",
}
_SCRIPT_ARGUMENTS = {
    "script_args": "args",
    "short_options": "short_options",
    "positional_args": "positional_args",
}


def is_control(tool: BaseTool) -> bool:
    """Whether ADK made this tool for its own control flow. A tool does not become one by taking the name."""
    if isinstance(tool, FunctionTool):
        module = getattr(tool.func, "__module__", None) or ""
        return tool.name in _CONTROL_FUNCTIONS and module.startswith("google.adk.")
    return isinstance(tool, (SetModelResponseTool, private.FinishTaskTool))


def skill_way(tool: BaseTool) -> str | None:
    ours = (cls.__name__ for cls in type(tool).__mro__ if cls.__module__ == "google.adk.tools.skill_toolset")
    return next((_SKILL_TOOLS[name] for name in ours if name in _SKILL_TOOLS), None)


def is_ordinary(tool: BaseTool) -> bool:
    return not (is_control(tool) or isinstance(tool, AgentTool) or skill_way(tool) or is_reserved(tool.name))


def reach_key(policy: PolicySet, root: str, target: str, way: str) -> str | None:
    """The key that reaching `target` is asked under, if that way is gated.

    The root is under `admission`, so going back to it needs a rule only in a policy that names it.
    """
    key = AGENT_KEYS[way] + target
    return key if AGENT_KEYS[way] in policy.tree.gates and (target != root or policy.names(key)) else None


def way_into(policy: PolicySet, root: str, agent: BaseAgent) -> tuple[str, bool]:
    """How an agent is reached, going by its place in the tree, and whether that needs a rule.

    One that the application's own code starts, as a step or a node, needs a rule only in a policy that names it.
    """
    if isinstance(agent.parent_agent, LlmAgent):
        way = AS_TOOL if _is_delegate(agent) else HANDOFF
        return way, reach_key(policy, root, agent.name, way) is not None
    named = [way for way, prefix in AGENT_KEYS.items() if policy.names(prefix + agent.name)]
    return (*named, HANDOFF)[0], bool(named)


def _is_delegate(agent: object) -> bool:
    return getattr(agent, "mode", None) in ("task", "single_turn")


def obstacle(tool: BaseTool, agent: object, args: Mapping[str, Any]) -> str | None:
    """Why a call of a tool that is not ordinary cannot run, whatever the policy says."""
    if is_reserved(tool.name):
        # An MCP server names its own tools.
        return "its name is one that a policy keeps for agents and skills"
    leads_to = destination(tool, args)
    return barred_transfer(agent, leads_to[0]) if leads_to and leads_to[1] == HANDOFF else None


def barred_transfer(agent: object, name: str) -> str | None:
    """ADK 2.13 lets a transfer, which may be free, reach an agent that needs a rule as a tool."""
    if not isinstance(agent, BaseAgent) or (target := agent.root_agent.find_agent(name)) is None:
        return None
    barred = _is_delegate(target) and target.find_agent(agent.name) is None
    return "that agent is called as a tool, and takes no transfer" if barred else None


def reach_arguments(agent: str, target: str, way: str) -> dict[str, Any]:
    return dict(zip(REACH_ARGUMENTS, (agent, target, way), strict=True))


def destination(tool: BaseTool, args: Mapping[str, Any]) -> tuple[str, str] | None:
    """The agent that this call leads to, and the way."""
    if isinstance(tool, AgentTool):
        return tool.agent.name, AS_TOOL
    if tool.name == TRANSFER and is_control(tool):
        return str(args.get("agent_name")), HANDOFF
    return None


def routed(translation: Translation, tool: BaseTool, policy: PolicySet, root: str, agent: str) -> Translation:
    judged = translation.judged
    if leads_to := destination(tool, judged):
        return reaching(translation, policy, root, agent, *leads_to)
    way = skill_way(tool)
    if way == "script" and isinstance(path := judged.get("file_path"), str):
        # ADK finds a script with or without its folder.
        judged["file_path"] = "scripts/" + path.removeprefix("scripts/")
    name = str(judged.get("skill_name"))
    if way and policy.asks(SKILL_KEYS[way], name):
        return Translation(
            judged | _skill_arguments(tool, name, way, judged), translation.passed, SKILL_KEYS[way] + name
        )
    return translation._replace(route=FREE) if is_control(tool) else translation


def reaching(
    translation: Translation, policy: PolicySet, root: str, agent: str, target: str, way: str
) -> Translation:
    key = AGENT_KEYS[way] + target
    gated = AGENT_KEYS[way] in policy.tree.gates
    if reach_key(policy, root, target, way) if gated else policy.asks(AGENT_KEYS[way], target):
        # A field of the agent's input schema keeps its meaning, as that is what the agent receives.
        return Translation(reach_arguments(agent, target, way) | translation.judged, translation.passed, key)
    return translation._replace(route=FREE if way == HANDOFF else None)


def _skill_arguments(tool: BaseTool, name: str, way: str, args: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {"skill": name, "via": way, "file_path": args.get("file_path")}
    if way == "script":
        found |= {ours: args.get(theirs) for ours, theirs in _SCRIPT_ARGUMENTS.items()}
    content = _skill_content(private.local_skill(tool, name), way, str(args.get("file_path")))
    digest = (
        content and hashlib.sha256(content if isinstance(content, bytes) else content.encode()).hexdigest()
    )
    return found | {"content_hash": digest or None}


def _skill_content(skill: Any, way: str, path: str) -> Any:
    if skill is None or way == "instructions":
        return skill and skill.instructions
    folder, _, name = path.partition("/")
    if way == "script" or folder == "scripts":
        script = skill.resources.get_script(path.removeprefix("scripts/"))
        return script and script.src
    return (skill.resources.get_reference if folder == "references" else skill.resources.get_asset)(name)
