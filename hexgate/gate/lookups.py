"""Calls the application's functions for the data that a rule reads. Whatever goes wrong leaves it unknown."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from hexgate.policy import Plan, PolicyError, PolicySet
from hexgate.policy.engine.arithmetic import Exact
from hexgate.policy.engine.facts import COUNTED_ROOTS, LOOKUP, NOW
from hexgate.policy.engine.values import MISSING
from hexgate.policy.faults import Fault, quoted, suggest
from hexgate.runtime import Call, UsageError
from hexgate.runtime.context import Scope, current_scope
from hexgate.runtime.plain import copied, plain
from hexgate.runtime.threads import in_thread

logger = logging.getLogger("hexgate")

LookupFunction = Callable[..., Any]
LookupSetting = Iterable[LookupFunction] | Mapping[str, LookupFunction]
DEFAULT_SECONDS = 5.0
# A thread cannot be stopped, so a database that hangs would otherwise take one more for every call.
MAX_THREADS = 512


class _Asked(dict[str, Any]):
    """The results so far. It notes each lookup that a rule asks for and that has not been made."""

    def __init__(self) -> None:
        self.lacking: list[str] = []

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self:
            self.lacking.append(name)
        return super().get(name, default)


class Lookups:
    def __init__(self, functions: LookupSetting, seconds: float = DEFAULT_SECONDS) -> None:
        if callable(functions) or isinstance(functions, str):
            raise UsageError("lookups is a list of functions, as in lookups=[order, customer]")
        if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds <= 3600:
            raise UsageError("lookup_timeout is a number of seconds, above 0 and up to 3600")
        named = (
            functions.items()
            if isinstance(functions, Mapping)
            else [(_name(each), each) for each in functions]
        )
        self._functions: dict[str, LookupFunction] = {}
        for name, function in named:
            if not callable(function) or self._functions.setdefault(name, function) != function:
                raise UsageError(f"the lookup {quoted(name)} must be one function")
        self._seconds = seconds
        self._threads = threading.Semaphore(MAX_THREADS)

    def check_names(self, policy: PolicySet) -> None:
        """Raises `PolicyError` unless each of the policy's lookups has a function that takes its arguments."""
        faults = []
        for lookup in policy.tree.lookups.values():
            name, count = lookup.function, len(lookup.arguments)
            if name not in self._functions:
                help = (
                    suggest(name, self._functions)
                    if self._functions
                    else f"pass lookups=[{name}] to the runner"
                )
                faults.append(
                    Fault("unknown-lookup", f"no function is named {quoted(name)}", lookup.span, help)
                )
            elif not _takes(self._functions[name], count):
                message = (
                    f"{quoted(name)} cannot be called with {count} positional argument{'s' * (count != 1)}"
                )
                faults.append(
                    Fault("wrong-type", message, lookup.span, "give it the arguments that it takes")
                )
        if faults:
            raise PolicyError(faults)

    async def gather(self, policy: PolicySet, call: Call, plan: Plan) -> Call:
        """`call` with fresh results for the lookups that its rule gets as far as reading."""
        asked = _Asked()
        trial = call._replace(facts={**call.facts, LOOKUP: asked, NOW: time.time()})
        # How far such a rule gets is known only inside the transaction, which must not wait for a lookup.
        if plan.roots & COUNTED_ROOTS or (plan.limits and len(call.caller.user_roles) > 1):
            for path in sorted(plan.facts):
                if path.startswith(LOOKUP):
                    await self._make(path.split(".")[1], policy, trial, asked)
        while True:
            asked.lacking.clear()
            policy.evaluate(trial)
            if not asked.lacking:
                return call._replace(facts={**call.facts, LOOKUP: dict(asked)})
            await self._make(asked.lacking[0], policy, trial, asked)

    async def _make(self, name: str, policy: PolicySet, call: Call, results: _Asked) -> None:
        if name in results:
            return
        lookup = policy.tree.lookups[name]
        for needed in lookup.needs:
            await self._make(needed, policy, call, results)
        arguments = policy.lookup_arguments(name, call)
        found = None
        if not any(each is MISSING for each in arguments):
            found = await self._call(lookup.function, arguments, call)
        results[name] = MISSING if found is None else found

    async def _call(self, name: str, arguments: list[Any], call: Call) -> Any:
        given = [float(each) if type(each) is Exact else copied(each) for each in arguments]
        context = contextvars.copy_context()
        context.run(current_scope.set, Scope(call.caller, None))
        task = asyncio.get_running_loop().create_task(self._result(name, given), context=context)
        try:
            # Not `wait_for`, which waits on for a function that ignores its cancellation.
            await asyncio.wait([task], timeout=self._seconds)
            if task.done() and not task.cancelled():
                return task.result()
            logger.error(
                "The lookup %s gave no answer in %g seconds, so its value is unknown.", name, self._seconds
            )
            return None
        finally:
            task.cancel()

    async def _result(self, name: str, arguments: list[Any]) -> Any:
        try:
            function = self._functions[name]
            if inspect.iscoroutinefunction(function):
                return plain(await function(*arguments))
            found = await in_thread(self._blocking, function, arguments)
            return plain(await found) if inspect.isawaitable(found) else found
        except Exception as error:
            # The message stays out of the log, as it may quote a record.
            logger.error("The lookup %s raised %s, so its value is unknown.", name, type(error).__name__)
            return None

    def _blocking(self, function: LookupFunction, arguments: list[Any]) -> Any:
        if not self._threads.acquire(blocking=False):
            raise TimeoutError
        try:
            found = function(*arguments)
            return found if inspect.isawaitable(found) else plain(found)
        except StopIteration as error:
            # asyncio cannot carry this one to its waiter.
            raise LookupError from error
        finally:
            self._threads.release()


def _name(function: object) -> str:
    named = function.func if isinstance(function, partial) else function
    return getattr(named, "__name__", type(named).__name__)


def _takes(function: LookupFunction, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:
        # Some functions that are written in C do not say.
        return True
    return True
