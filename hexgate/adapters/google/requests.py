"""What a model is offered: tools that its provider runs, and the code and memory searches that ADK runs for it."""

from __future__ import annotations

import asyncio
import copy
import logging
import threading
from operator import countOf
from typing import Any

from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.code_executors import BaseCodeExecutor
from google.adk.code_executors.code_execution_utils import CodeExecutionInput, CodeExecutionResult
from google.adk.models import LlmRequest
from google.adk.tools import AgentTool, BaseTool, ToolContext
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types

from hexgate.adapters.google import private, routes
from hexgate.adapters.google.arguments import as_sent
from hexgate.adapters.google.supervisor import Supervisor
from hexgate.enforcer.attempts import Kind, Translation
from hexgate.enforcer.witness import Seen, Source
from hexgate.runtime import FREE, UsageError

logger = logging.getLogger("hexgate")

CODE_EXECUTION, PRELOAD_MEMORY = "code_execution", "preload_memory"
_FUNCTIONS = "function_declarations"


def provider_tool_name(tool: types.Tool, field: str) -> str:
    """The name that a policy knows a provider's tool by: its field in `types.Tool`, unless ADK has a usual one."""
    if field == "retrieval" and tool.retrieval and tool.retrieval.vertex_ai_search:
        return "vertex_ai_search"
    return "google_search" if field == "google_search_retrieval" else field


async def withhold_provider_tools(
    supervisor: Supervisor, agent: object, request: LlmRequest, refused: set[str]
) -> None:
    """Take out of the request each tool that the provider would run and the caller may not use.

    Each offer is a decision. A name in `refused` is not decided again, and newly refused ones are added.
    """
    if all(map(_only_declares, request.config.tools or ())):
        return
    kept: list[Any] = []
    for tool in request.config.tools or ():
        if not isinstance(tool, types.Tool):
            # The model's client would call it directly, unseen by ADK and so by Hexgate.
            logger.error(
                "A %s in the request's config.tools cannot be gated, and is removed.", type(tool).__name__
            )
            continue
        withheld: dict[str, None] = {}
        for field in [name for name, value in vars(tool).items() if value is not None and name != _FUNCTIONS]:
            name = provider_tool_name(tool, field)
            if name not in refused:
                attempt = supervisor.attempt(name, agent, {}, as_sent)
                attempt.kind = Kind.OFFER
                if (await supervisor.gate.admit(supervisor.run, attempt)).runs:
                    await supervisor.observe(Seen(Source.RESULT, None, attempt.agent, name))
                    continue
                refused.add(name)
            withheld[field] = None
        tool = tool.model_copy(update=withheld) if withheld else tool
        if any(value is not None for value in vars(tool).values()):
            kept.append(tool)
    request.config.tools = kept or None


def _only_declares(tool: object) -> bool:
    if type(tool) is not types.Tool or tool.function_declarations is None:
        return False
    return countOf(vars(tool).values(), None) == len(vars(tool)) - 1


def is_possible(supervisor: Supervisor, tool: BaseTool, *, ordinary: bool) -> bool:
    """False if no call of this tool could run for this caller, whatever its arguments."""
    run, route = supervisor.run, None
    if not ordinary:
        if not isinstance(tool, AgentTool):
            return True
        route = routes.reach_key(run.policy, run.agent, tool.agent.name, routes.AS_TOOL)
    return run.policy.plan(run.caller.user_roles, tool.name, route).possible


def hide_impossible_tools(supervisor: Supervisor, request: LlmRequest) -> None:
    hidden = {
        name
        for name, tool in request.tools_dict.items()
        if not is_possible(supervisor, tool, ordinary=routes.is_ordinary(tool))
    }
    shown: list[Any] = []
    for tool in request.config.tools or ():
        if isinstance(tool, types.Tool) and tool.function_declarations:
            declarations = [each for each in tool.function_declarations if each.name not in hidden]
            tool = tool.model_copy(update={_FUNCTIONS: declarations or None})
        if any(value is not None for value in vars(tool).values()):
            shown.append(tool)
    request.config.tools = shown or None


def gated_preload(tool: Any, supervisor: Supervisor) -> Any:
    """`preload_memory` reads with no call. It needs no rule, and a policy that names it decides each read."""
    if isinstance(tool, BaseToolset):
        run = supervisor.run
        ruled = run.policy.plan(run.caller.user_roles, PRELOAD_MEMORY, FREE).ruled
        return _PreloadsGated(tool, supervisor) if ruled else tool
    # A toolset may have prefixed its name.
    if not isinstance(tool, BaseTool) or not tool.name.endswith(PRELOAD_MEMORY) or private.declaration(tool):
        return tool

    async def process_llm_request(*, tool_context: ToolContext, llm_request: LlmRequest) -> None:
        agent = private.invocation_of(tool_context).agent
        attempt = supervisor.attempt(PRELOAD_MEMORY, agent, {}, lambda args: Translation({}, {}, FREE))
        attempt.kind = Kind.OFFER
        if (await supervisor.gate.admit(supervisor.run, attempt)).runs:
            await tool.process_llm_request(tool_context=tool_context, llm_request=llm_request)

    front = copy.copy(tool)
    vars(front)["process_llm_request"] = process_llm_request
    return front


class _PreloadsGated(BaseToolset):
    """A front for a toolset, which keeps its own state and does the work."""

    def __init__(self, toolset: BaseToolset, supervisor: Supervisor) -> None:
        super().__init__()
        self._toolset, self._supervisor = toolset, supervisor
        vars(self).update(
            get_tools_with_prefix=self.get_tools,
            process_llm_request=toolset.process_llm_request,
            get_auth_config=toolset.get_auth_config,
        )

    async def get_tools(self, readonly_context: ReadonlyContext | None = None) -> list[BaseTool]:
        tools = await self._toolset.get_tools_with_prefix(readonly_context)
        return [gated_preload(tool, self._supervisor) for tool in tools]


def gated_executor(executor: BaseCodeExecutor, supervisor: Supervisor) -> BaseCodeExecutor:
    """A front for `executor` that runs code as the tool `code_execution`, with the argument `code`."""
    loop, loop_thread = asyncio.get_running_loop(), threading.current_thread()

    async def decide_and_run(invocation: InvocationContext, given: CodeExecutionInput) -> CodeExecutionResult:
        results: list[CodeExecutionResult] = []

        async def execute(passed: dict[str, Any]) -> dict[str, str]:
            judged = copy.copy(given)
            judged.code = passed["code"]
            results.append(await asyncio.to_thread(executor.execute_code, invocation, judged))
            return {"stdout": results[0].stdout, "error": results[0].stderr}

        attempt = supervisor.attempt(CODE_EXECUTION, invocation.agent, {"code": given.code}, as_sent)
        attempt.resumable = False
        shown = await supervisor.call(attempt, execute)
        if not isinstance(shown, dict):
            return CodeExecutionResult(stderr=str(shown))
        results[0].stdout, results[0].stderr = shown.get("stdout", ""), shown.get("error", "")
        return results[0]

    def execute_code(
        invocation_context: InvocationContext, code_execution_input: CodeExecutionInput
    ) -> CodeExecutionResult:
        # ADK calls this on a worker thread, while the run's loop is free.
        if threading.current_thread() is loop_thread:
            raise UsageError("call a governed code executor from a worker thread, as with asyncio.to_thread")
        work = decide_and_run(invocation_context, code_execution_input)
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    front = executor.model_copy()
    vars(front)["execute_code"] = execute_code
    return front
