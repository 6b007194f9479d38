"""An adapter for plain functions. It shows that the gate needs no framework, and the gate's tests run through it."""

import asyncio
import inspect

from hexgate import PolicyEnforcer
from hexgate.gate.action import Action, Arguments
from hexgate.gate.order import Reply
from hexgate.runtime.call import Kind, Subject
from hexgate.runtime.plain import plain


class FunctionAgent:
    def __init__(self, name, functions, **options):
        self.name = name
        self.functions = {function.__name__: function for function in functions}
        self.enforcer = PolicyEnforcer.for_agent(name, **options)

    async def call(self, run, tool, args, reply=None):
        """The function's result, or a `Refusal`."""
        function = self.functions[tool]
        parameters = inspect.signature(function).parameters

        def translate(sent):
            defaults = {
                name: each.default for name, each in parameters.items() if each.default is not each.empty
            }
            passed = defaults | {name: value for name, value in sent.items() if name in parameters}
            return Arguments(plain(passed), passed, missing=tuple(parameters.keys() - passed.keys()))

        async def execute(passed):
            result = function(**passed)
            return await result if inspect.isawaitable(result) else result

        return await run.call(Action(Subject(Kind.TOOL, tool), self.name, args, translate), execute, reply)

    async def reply(self, run, *calls):
        """Make the calls of one reply at once. Each is a name and its arguments."""
        line = Reply(len(calls))
        return await asyncio.gather(*(self.call(run, tool, args, line) for tool, args in calls))
