"""What a model is offered: tools that its provider runs, tools that are hidden, and memories."""

from __future__ import annotations

import logging
from typing import Any

from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.models import LlmRequest
from google.adk.tools import BaseTool, ToolContext
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types

from hexgate.adapters.google.enforce import adk_internals
from hexgate.adapters.google.enforce.adk_run import AdkRun
from hexgate.adapters.google.enforce.subjects import PRELOAD_MEMORY
from hexgate.adapters.google.enforce.tools import GatedTool
from hexgate.gate.action import Form
from hexgate.gate.observer import Content, Source
from hexgate.policy.engine.routing import route
from hexgate.runtime.call import Kind, Subject

logger = logging.getLogger("hexgate")

_FUNCTIONS = "function_declarations"


def provider_tool_name(tool: types.Tool, field: str) -> str:
    """The name that a policy knows a provider's tool by: its field in `types.Tool`, unless ADK has a usual one."""
    if field == "retrieval" and tool.retrieval and tool.retrieval.vertex_ai_search:
        return "vertex_ai_search"
    return "google_search" if field == "google_search_retrieval" else field


async def withhold_provider_tools(
    adk_run: AdkRun, agent: object, request: LlmRequest, refused: set[str]
) -> None:
    """Take out of the request each tool that the provider would run and the caller may not use.

    Each offer is a decision. A name in `refused` is not decided again, and newly refused ones are added.
    """
    tools = request.config.tools or ()
    if all(isinstance(tool, types.Tool) and _fields(tool) == [_FUNCTIONS] for tool in tools):
        return
    kept: list[Any] = []
    for tool in tools:
        if not isinstance(tool, types.Tool):
            # The model's client would call it directly, unseen by ADK and so by Hexgate.
            logger.error(
                "A %s in the request's config.tools cannot be gated, and is removed.", type(tool).__name__
            )
            continue
        withheld: dict[str, None] = {}
        for field in [name for name in _fields(tool) if name != _FUNCTIONS]:
            name = provider_tool_name(tool, field)
            if name not in refused:
                action = adk_run.action(Subject(Kind.TOOL, name), agent, form=Form.OFFER)
                if await adk_run.run.check(action) is None:
                    await adk_run.run.observe(Content(Source.RESULT, None, action.agent, name))
                    continue
                refused.add(name)
            withheld[field] = None
        tool = tool.model_copy(update=withheld) if withheld else tool
        if _fields(tool):
            kept.append(tool)
    request.config.tools = kept or None


def _fields(tool: types.Tool) -> list[str]:
    return [name for name, value in vars(tool).items() if value is not None]


def hide_impossible_tools(adk_run: AdkRun, request: LlmRequest) -> None:
    hidden = {
        name
        for name, tool in request.tools_dict.items()
        if not GatedTool(tool, adk_run.gate).is_possible(adk_run)
    }
    shown: list[Any] = []
    for tool in request.config.tools or ():
        if isinstance(tool, types.Tool) and tool.function_declarations:
            declarations = [each for each in tool.function_declarations if each.name not in hidden]
            tool = tool.model_copy(update={_FUNCTIONS: declarations or None})
        if _fields(tool):  # type: ignore[arg-type]
            shown.append(tool)
    request.config.tools = shown or None
    choice = request.config.tool_config
    if hidden and choice and (calling := choice.function_calling_config):
        # Gemini refuses a request that names, or forces a call of, functions that it does not declare.
        allowed = [name for name in calling.allowed_function_names or () if name not in hidden]
        kept: Any = calling.model_copy(update={"allowed_function_names": allowed or None})
        if not any(tool.function_declarations for tool in shown):
            kept = None
        elif calling.allowed_function_names and not allowed:
            kept = types.FunctionCallingConfig(mode=types.FunctionCallingConfigMode.NONE)
        request.config.tool_config = choice.model_copy(update={"function_calling_config": kept})


def gated_preload(tool: Any, adk_run: AdkRun) -> Any:
    """`preload_memory` reads with no call. It needs no rule, and a policy that names it decides each read."""
    if isinstance(tool, BaseToolset):
        info = adk_run.run.info
        ruled = info.policy.plan(info.caller.user_roles, *route(info.policy, PRELOAD_MEMORY)).ruled
        return _PreloadsGated(tool, adk_run) if ruled else tool
    # A toolset may have prefixed its name.
    if (
        not isinstance(tool, BaseTool)
        or not tool.name.endswith(PRELOAD_MEMORY.tool)
        or adk_internals.declaration(tool)
    ):
        return tool

    async def process_llm_request(*, tool_context: ToolContext, llm_request: LlmRequest) -> None:
        agent = adk_internals.invocation_of(tool_context).agent
        if await adk_run.run.check(adk_run.action(PRELOAD_MEMORY, agent, form=Form.OFFER)) is None:
            await tool.process_llm_request(tool_context=tool_context, llm_request=llm_request)

    return adk_internals.tool_with_request_step(tool, process_llm_request)


class _PreloadsGated(BaseToolset):
    """Stands for a toolset, which keeps its own state and does the work."""

    def __init__(self, toolset: BaseToolset, adk_run: AdkRun) -> None:
        super().__init__()
        self._toolset, self._adk_run = toolset, adk_run

    async def get_tools(self, readonly_context: ReadonlyContext | None = None) -> list[BaseTool]:
        tools = await self._toolset.get_tools_with_prefix(readonly_context)
        return [gated_preload(tool, self._adk_run) for tool in tools]

    async def process_llm_request(self, *, tool_context: ToolContext, llm_request: LlmRequest) -> None:
        await self._toolset.process_llm_request(tool_context=tool_context, llm_request=llm_request)

    def get_auth_config(self) -> Any:
        return self._toolset.get_auth_config()
