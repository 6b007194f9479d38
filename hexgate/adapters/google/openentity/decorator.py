"""A trust check on the function itself, which holds however the function is reached."""

import contextlib
import copy
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Generator
from types import MethodType
from typing import Any, ParamSpec

from google.adk.tools.function_tool import FunctionTool
from google.adk.tools.tool_context import ToolContext

from hexgate.adapters.google.openentity.requirement import Requirement, Subject
from hexgate.identity import TrustChecker
from hexgate.identity.standing import Bar
from hexgate.runtime import UsageError

P = ParamSpec("P")


def open_entity_verified(
    min_tier: int = 2,
    *,
    require_sma: bool = True,
    deny_on_violation: str | None = "high",
    subject: Subject = None,
    trust: TrustChecker | None = None,
) -> Callable[[Callable[P, Any]], Callable[P, Any]]:
    """Run the function only if the subject clears the bar; otherwise return, or yield, a denial dict."""
    if callable(min_tier):
        raise UsageError("write @open_entity_verified(), with the parentheses")
    requirement = Requirement(Bar(min_tier, require_sma, deny_on_violation), subject, trust)

    def decorate(function: Callable[P, Any]) -> Callable[P, Any]:
        if not (inspect.isroutine(function) or isinstance(function, _VerifiedFunction)):
            raise UsageError("@open_entity_verified() takes a function; gate other tools with OpenEntityGate")
        if isinstance(function, _VerifiedFunction):
            inner = _gated(function.func, requirement)
            return _VerifiedFunction(inner, (requirement, *function.requirements))
        gated = _gated(function, requirement)
        if inspect.iscoroutinefunction(gated) or inspect.isasyncgenfunction(gated):
            return gated
        return _VerifiedFunction(gated, (requirement,))

    return decorate


def _gated(function: Callable[..., Any], requirement: Requirement) -> Callable[..., Any]:
    """A wrapper of the same kind as `function`, since ADK tells the kinds apart by inspection."""
    name = function.__name__

    def plain(*args: Any, **kwargs: Any) -> Any:
        return requirement.refusal(name) or function(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await requirement.refusal_async(name) or await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        if denial := requirement.refusal(name):
            yield denial
            return None
        return (yield from function(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        if denial := await requirement.refusal_async(name):
            yield denial
            return
        async with contextlib.aclosing(function(*args, **kwargs)) as items:
            async for item in items:
                yield item

    wrapper: Callable[..., Any] = plain
    if inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    return functools.wraps(function)(wrapper)


class _VerifiedFunction(FunctionTool):
    """A sync function that is also its own tool.

    ADK calls sync functions on the event loop, where the check may not wait for a registry. As a tool it
    awaits the lookup first, and the check inside the function then finds the answer cached.
    """

    def __init__(self, gated: Callable[..., Any], requirements: tuple[Requirement, ...]) -> None:
        super().__init__(gated)
        self.requirements = requirements
        functools.update_wrapper(self, gated, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "_VerifiedFunction":
        if instance is None:
            return self
        return _VerifiedFunction(MethodType(self.func, instance), self.requirements)

    def __deepcopy__(self, memo: object) -> "_VerifiedFunction":
        # Like the function that it stands for, a copy shares its checker.
        return copy.copy(self)

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        for requirement in self.requirements:
            if denial := await requirement.refusal_async(self.name):
                return denial
        return await super().run_async(args=args, tool_context=tool_context)
