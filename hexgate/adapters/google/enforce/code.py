"""Code that a model writes for an executor, which is gated as the tool `code_execution`."""

from __future__ import annotations

import asyncio
import copy
import threading
from typing import Any

from google.adk.agents.invocation_context import InvocationContext
from google.adk.code_executors import BaseCodeExecutor
from google.adk.code_executors.code_execution_utils import CodeExecutionInput, CodeExecutionResult

from hexgate.adapters.google.enforce import adk_internals
from hexgate.adapters.google.enforce.adk_run import AdkRun
from hexgate.adapters.google.enforce.subjects import CODE_EXECUTION
from hexgate.gate.refusals import Refusal
from hexgate.runtime import UsageError
from hexgate.runtime.call import Kind, Subject
from hexgate.runtime.threads import in_thread

_SUBJECT = Subject(Kind.TOOL, CODE_EXECUTION)


def gated_executor(executor: BaseCodeExecutor, adk_run: AdkRun) -> BaseCodeExecutor:
    loop, loop_thread = asyncio.get_running_loop(), threading.current_thread()

    async def decide_and_run(invocation: InvocationContext, given: CodeExecutionInput) -> CodeExecutionResult:
        results: list[CodeExecutionResult] = []

        async def execute(passed: dict[str, Any]) -> dict[str, str]:
            judged = copy.copy(given)
            judged.code = passed["code"]
            results.append(await in_thread(executor.execute_code, invocation, judged))
            return {"stdout": results[0].stdout, "error": results[0].stderr}

        action = adk_run.action(_SUBJECT, invocation.agent, {"code": given.code})
        shown = await adk_run.run.call(action._replace(resumable=False), execute)
        if not isinstance(shown, dict):
            return CodeExecutionResult(stderr=shown.text if isinstance(shown, Refusal) else str(shown))
        results[0].stdout, results[0].stderr = shown.get("stdout", ""), shown.get("error", "")
        return results[0]

    def execute_code(
        invocation_context: InvocationContext, code_execution_input: CodeExecutionInput
    ) -> CodeExecutionResult:
        # A skill's script borrows the agent's executor, and has been decided as that script.
        parent = adk_run.run.inside()
        if parent and (parent.action.subject.kind, parent.action.subject.via) == (Kind.SKILL, "script"):
            return executor.execute_code(invocation_context, code_execution_input)
        # ADK calls this on a worker thread, while the run's loop is free.
        if threading.current_thread() is loop_thread:
            raise UsageError("call a governed code executor from a worker thread, as with asyncio.to_thread")
        work = decide_and_run(invocation_context, code_execution_input)
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    return adk_internals.executor_with(executor, execute_code)
