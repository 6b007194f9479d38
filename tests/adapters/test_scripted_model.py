import pytest
from google.adk.agents import LoopAgent, RunConfig, SequentialAgent
from google.adk.agents.run_config import StreamingMode
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, ToolContext, load_artifacts, preload_memory

from hexgate.testing import ScriptedModel, call, say
from tests.adapters.parts import texts, transfer
from tests.support.agents import scripted


async def play(root, *messages, **options):
    """What is said, by whom, under ADK's own Runner."""
    config = RunConfig(max_llm_calls=20, **options)
    events = await InMemoryRunner(root).run_debug(list(messages or ["go"]), quiet=True, run_config=config)
    return [f"{event.author}: {text}" for event in events for text in texts([event])]


async def test_each_message_plays_the_script_from_its_start(act, done):
    root = scripted("root", call("act"), "did it", tools=[act])

    assert await play(root, "go", "For context: I want it again") == ["root: did it"] * 2
    assert done == ["act"] * 2


async def test_each_agent_keeps_its_place_across_transfers():
    child = scripted("child", [say("one"), transfer("root")], "three")
    root = scripted("root", transfer("child"), [say("two"), transfer("child")], sub_agents=[child])

    assert await play(root) == ["child: one", "root: two", "child: three"]


async def test_a_loop_goes_on_through_each_script():
    steps = [scripted("a", "1", "3"), scripted("b", "2")]
    root = SequentialAgent(
        name="root", sub_agents=[LoopAgent(name="loop", sub_agents=steps, max_iterations=2)]
    )

    assert await play(root) == ["a: 1", "b: 2", "a: 3", "b: Done."]


@pytest.mark.parametrize("mode", ["tool", "single_turn", "task"])
async def test_each_delegation_plays_the_delegates_script_from_its_start(mode, act, done):
    last = call("finish_task", result="ok") if mode == "task" else "ok"
    child = scripted("child", call("act"), last, tools=[act], mode=None if mode == "tool" else mode)
    held = {"tools": [AgentTool(child)]} if mode == "tool" else {"sub_agents": [child]}
    ask = call("child", request="go")

    assert (await play(scripted("root", ask, ask, "end", **held)))[-1] == "root: end"
    assert done == ["act"] * 2


async def test_a_dynamic_instruction_is_not_taken_for_the_user(act, done):
    root = scripted(
        "root", call("act"), "end", tools=[act], static_instruction="Be kind.", instruction="Act."
    )

    assert await play(root) == ["root: end"]
    assert done == ["act"]


async def test_loaded_artifacts_and_memories_are_not_taken_for_the_user():
    async def save(tool_context: ToolContext) -> str:
        await tool_context.save_artifact("note", say("hello"))
        await tool_context.add_session_to_memory()
        return "saved"

    steps = [call("save"), call("load_artifacts", artifact_names=["note"]), "end"]
    root = scripted("root", *steps, tools=[save, load_artifacts, preload_memory])

    assert await play(root) == ["root: end"]
    assert {"hello", "Artifact note is:"} <= {
        p.text for c in root.model.requests[-1].contents for p in c.parts
    }


async def test_streaming_gives_partial_text_first():
    assert await play(scripted("root", "hi"), streaming_mode=StreamingMode.SSE) == ["root: hi", "root: hi"]


async def test_a_step_can_read_the_request():
    root = scripted("root", lambda request: request.contents[-1].parts[0].text.upper())

    assert await play(root, "shout") == ["root: SHOUT"]


def test_a_step_in_place_of_a_list_is_an_error():
    with pytest.raises(TypeError, match="list of steps"):
        ScriptedModel("hello")
