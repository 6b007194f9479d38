"""A call through the gate with no framework, whose own cost grows with a session."""

from hexgate.gate.action import Action
from hexgate.gate.refusals import Refusal
from hexgate.runtime.call import Kind, Subject


async def gated_call(run, tool, args, result=None):
    async def execute(passed):
        return result

    if isinstance(
        refusal := await run.call(Action(Subject(Kind.TOOL, tool), run.info.agent, args), execute), Refusal
    ):
        raise SystemExit(f"A call was refused, so the figures would mean nothing: {refusal.text}")
