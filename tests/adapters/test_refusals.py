"""What the application and the model are given in place of a result."""

import pytest
from google.adk.apps import App, ResumabilityConfig
from google.adk.artifacts import InMemoryArtifactService
from google.adk.code_executors import UnsafeLocalCodeExecutor
from google.adk.code_executors.code_execution_utils import CodeExecutionInput
from google.adk.plugins import BasePlugin
from google.adk.tools import LongRunningFunctionTool, ToolContext, load_artifacts

from hexgate.runtime import UsageError
from hexgate.testing import call, say, tool_results
from tests.adapters.parts import ALLOW_ALL, constrained, is_refusal, texts
from tests.support.agents import runner_for, scripted, turn

SMALL = constrained("scale", "args.replicas <= 10")


@pytest.mark.parametrize("policy", ["", SMALL])
async def test_a_plugin_sees_a_refusal_and_the_agents_own_callback_does_not(scale, policy):
    seen = []

    class Logging(BasePlugin):
        async def after_tool_callback(self, *, result, **given):
            seen.append(result["result"])

    def afterwards(tool_response, **given):
        return tool_response["replicas"]

    root = scripted("root", call("scale", replicas=50), tools=[scale], after_tool_callback=afterwards)

    assert tool_results(await turn(runner_for(root, policy, plugins=[Logging("log")]))) == seen
    assert seen[0].startswith("[policy_denied]")


@pytest.mark.parametrize("resumable", [False, True])
async def test_the_run_does_not_wait_for_a_long_running_tool_that_was_refused(scale, resumable):
    root = scripted("root", call("scale", replicas=50), "went on", tools=[LongRunningFunctionTool(scale)])
    app = App(name="app", root_agent=root, resumability_config=ResumabilityConfig(is_resumable=resumable))

    assert texts(await turn(runner_for(None, SMALL, app=app))) == ["went on"]


async def test_a_refused_load_puts_no_artifact_in_the_request():
    artifacts = InMemoryArtifactService()
    await artifacts.save_artifact(
        app_name="app", user_id="ana", session_id="s1", filename="pay", artifact=say("canary")
    )
    root = scripted("root", call("load_artifacts", artifact_names=["pay"]), tools=[load_artifacts])

    await turn(runner_for(root, "", artifact_service=artifacts))

    assert "canary" not in root.model.requests[-1].model_dump_json()


async def test_refused_code_comes_back_to_the_model_as_its_error(tmp_path):
    code = f"```python\nopen({str(tmp_path / 'ran')!r}, 'w')\n```"
    root = scripted("root", code, code_executor=UnsafeLocalCodeExecutor())
    policy = constrained("code_execution", 'not contains(args.code, "open")')

    await turn(runner_for(root, policy, artifact_service=InMemoryArtifactService()))

    assert not (tmp_path / "ran").exists()
    assert is_refusal(root.model.requests[-1].contents[-1].parts[0].text)


async def test_running_an_agents_executor_on_the_event_loop_is_an_error_and_no_deadlock():
    def run(tool_context: ToolContext) -> None:
        invocation = tool_context.get_invocation_context()
        invocation.agent.code_executor.execute_code(invocation, CodeExecutionInput(code="pass"))

    root = scripted("root", call("run"), tools=[run], code_executor=UnsafeLocalCodeExecutor())

    with pytest.raises(UsageError, match="worker thread"):
        await turn(runner_for(root, ALLOW_ALL))
