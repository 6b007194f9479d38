"""What each of ADK's tools and agents is, in the gate's terms. The policy then picks the rule."""

from __future__ import annotations

import hashlib
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.tools import AgentTool, BaseTool, FunctionTool
from google.adk.tools.set_model_response_tool import SetModelResponseTool

from hexgate.adapters.google.enforce import adk_internals
from hexgate.gate.action import Arguments, Form
from hexgate.policy.engine.routing import AS_TOOL, HANDOFF
from hexgate.policy.names import CONTROL_TOOLS, TRANSFER
from hexgate.runtime.call import Kind, Subject

CODE_EXECUTION = "code_execution"
PRELOAD_MEMORY = Subject(Kind.CONTROL, "preload_memory")
# Every effect of these agents is a call that comes to the gate.
TRANSPARENT = (LlmAgent, adk_internals.SequentialAgent, adk_internals.ParallelAgent, adk_internals.LoopAgent)

_SKILL_TOOLS = (
    (adk_internals.LoadSkillTool, "instructions"),
    (adk_internals.LoadSkillResourceTool, "resource"),
    (adk_internals.RunSkillScriptTool, "script"),
)
_SCRIPT_ARGUMENTS = {
    "script_args": "args",
    "short_options": "short_options",
    "positional_args": "positional_args",
}
# Computer use offers each of these actions under the names of two generations of models.
_SAME_ACTIONS = (
    ("click", "click_at"),
    ("move", "hover_at"),
    ("type", "type_text_at", "type_text"),
    ("scroll", "scroll_at"),
    ("take_screenshot", "current_state"),
    ("press_key", "hotkey", "key_combination"),
)


def subject_of(tool: BaseTool) -> Subject:
    """A transfer or a skill tool has no target yet. `with_target` reads that from a call's arguments."""
    if isinstance(tool, AgentTool):
        return Subject(Kind.AGENT, tool.name, tool.agent.name, AS_TOOL)
    if _is_control(tool):
        is_transfer = tool.name == TRANSFER
        return Subject(Kind.AGENT, TRANSFER, via=HANDOFF) if is_transfer else Subject(Kind.CONTROL, tool.name)
    if isinstance(tool, adk_internals.ComputerUseTool):
        same = next((names for names in _SAME_ACTIONS if tool.name in names), ())
        return Subject(Kind.TOOL, tool.name, aliases=tuple(name for name in same if name != tool.name))
    via = next((via for cls, via in _SKILL_TOOLS if isinstance(tool, cls)), None)
    return Subject(Kind.SKILL, tool.name, via=via) if via else Subject(Kind.TOOL, tool.name)


def _is_control(tool: BaseTool) -> bool:
    """Whether ADK made this tool for its own control flow. A tool does not become one by taking the name."""
    if isinstance(tool, FunctionTool):
        return tool.name in CONTROL_TOOLS and adk_internals.is_adks_own(tool.func)
    return isinstance(tool, (SetModelResponseTool, adk_internals.FinishTaskTool))


def has_open_target(subject: Subject) -> bool:
    return subject.kind in (Kind.AGENT, Kind.SKILL) and not subject.target


def with_target(arguments: Arguments, tool: BaseTool, subject: Subject) -> Arguments:
    judged, via = arguments.judged, subject.via
    if subject.kind is Kind.AGENT:
        return arguments._replace(target=str(judged.get("agent_name")))
    if via == "script" and isinstance(path := judged.get("file_path"), str):
        # ADK finds a script with or without its folder.
        judged["file_path"] = "scripts/" + path.removeprefix("scripts/")
    name = str(judged.get("skill_name"))
    keyed: dict[str, Any] = {"skill": name, "via": via, "file_path": judged.get("file_path")}
    if via == "script":
        keyed |= {ours: judged.get(theirs) for ours, theirs in _SCRIPT_ARGUMENTS.items()}
    content = _skill_content(adk_internals.local_skill(tool, name), via, str(judged.get("file_path")))
    digest = (
        content and hashlib.sha256(content if isinstance(content, bytes) else content.encode()).hexdigest()
    )
    return arguments._replace(target=name, keyed=keyed | {"content_hash": digest or None})


def _skill_content(skill: Any, via: str, path: str) -> Any:
    if skill is None or via == "instructions":
        return skill and skill.instructions
    folder, _, name = path.partition("/")
    if via == "script" or folder == "scripts":
        script = skill.resources.get_script(path.removeprefix("scripts/"))
        return script and script.src
    return (skill.resources.get_reference if folder == "references" else skill.resources.get_asset)(name)


def start_of(agent: BaseAgent) -> Subject:
    """How an agent is reached, going by its place in the tree."""
    if isinstance(agent.parent_agent, LlmAgent):
        return Subject(Kind.AGENT, target=agent.name, via=AS_TOOL if _is_delegate(agent) else HANDOFF)
    return Subject(Kind.STEP, target=agent.name)


def start_form(agent: object) -> Form:
    return (
        Form.OPAQUE_START
        if isinstance(agent, BaseAgent) and not isinstance(agent, TRANSPARENT)
        else Form.START
    )


def _is_delegate(agent: object) -> bool:
    return getattr(agent, "mode", None) in ("task", "single_turn")


def barred_transfer(agent: object, name: str) -> str | None:
    """ADK 2.13 lets a transfer, which may be free, reach an agent that needs a rule as a tool."""
    if not isinstance(agent, BaseAgent) or (target := agent.root_agent.find_agent(name)) is None:
        return None
    barred = _is_delegate(target) and target.find_agent(agent.name) is None
    return "that agent is called as a tool, and takes no transfer" if barred else None
