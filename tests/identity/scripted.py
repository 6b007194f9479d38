"""A scripted model under ADK's real Runner."""

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types


class Scripted(BaseLlm):
    """Makes `calls` in answer to each message from the user, then says that it is done."""

    model: str = "scripted"
    calls: list = []

    async def generate_content_async(self, llm_request, stream=False):
        answered = llm_request.contents and any(p.function_response for p in llm_request.contents[-1].parts)
        calls = [types.Part.from_function_call(name=name, args=args) for name, args in self.calls]
        parts = calls if calls and not answered else [types.Part(text="done")]
        yield LlmResponse(content=types.Content(role="model", parts=parts))


def agent(tools, *calls, name="agent", **options):
    return LlmAgent(name=name, model=Scripted(calls=list(calls)), tools=tools, **options)


def runner(root, *plugins):
    return InMemoryRunner(app=App(name="billing", root_agent=root, plugins=list(plugins)))


async def turn(runner):
    """What each tool answered, by name."""
    events = await runner.run_debug("go", quiet=True)
    return {answer.name: answer.response for event in events for answer in event.get_function_responses()}
