"""Sees through what wraps a tool's function: `functools.partial`, decorators, and subclasses of `FunctionTool`.

A wrapper can change an argument after the gate has judged it. So the tool runs a copy of its wrappers, in
which the innermost function first shows the gate what it has received. The originals are left as they are.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from hexgate.adapters.google.enforce import adk_internals
from hexgate.gate.run import ParentCall, check_received

Function = Callable[..., Any]


def is_wrapped(function: Function) -> bool:
    return (
        isinstance(function, functools.partial)
        or hasattr(function, "__wrapped__")
        or _has_wrapped_call(function)
    )


def _has_wrapped_call(function: Function) -> bool:
    method = type(function).__call__
    return type(method) is FunctionType and hasattr(method, "__wrapped__")


def bound_defaults(function: Function) -> dict[str, Any]:
    """What wrappers supply for the arguments that a call leaves out. `functools.wraps` hides it from the signature."""
    found: dict[str, Any] = {}
    with contextlib.suppress(TypeError, ValueError):
        if isinstance(function, functools.partial):
            found = bound_defaults(function.func) | function.keywords
            found |= inspect.signature(function.func).bind_partial(*function.args).arguments
        elif hasattr(function, "__wrapped__"):
            found = bound_defaults(function.__wrapped__)
            own = inspect.signature(function, follow_wrapped=False).parameters.values()
            found |= {each.name: each.default for each in own if each.default is not each.empty}
    return found


def checked(function: Function, tool: str, parent: ParentCall | None = None) -> Function:
    """`function`, but the gate sees the arguments that get through its wrappers, and can still refuse them."""
    if isinstance(function, functools.partial):
        copied = functools.partial(checked(function.func, tool, parent), *function.args, **function.keywords)
        vars(copied).update(vars(function))
        return copied
    inner = getattr(function, "__wrapped__", None)
    if inner is not None and isinstance(function, MethodType):
        return MethodType(checked(function.__func__, tool, parent), function.__self__)
    if inner is not None and isinstance(function, FunctionType):
        cells = function.__closure__ or ()
        if any(_holds(cell, inner) for cell in cells):
            return _with_closure(function, inner, checked(inner, tool, parent))
    elif inner is not None and inspect.isfunction(type(function).__call__):
        names = [name for name, value in getattr(function, "__dict__", {}).items() if value is inner]
        return adk_internals.view(function, **dict.fromkeys(names, checked(inner, tool, parent)))
    elif _has_wrapped_call(function):
        return checked(function.__call__, tool, parent)  # type: ignore[operator]
    return _checking(function, tool, parent)


def _holds(cell: CellType, value: object) -> bool:
    with contextlib.suppress(ValueError):
        return cell.cell_contents is value
    return False


def _with_closure(function: FunctionType, old: Function, new: Function) -> Function:
    """The other cells are shared, so a decorator keeps its state."""
    cells = tuple(CellType(new) if _holds(cell, old) else cell for cell in function.__closure__ or ())
    copied = FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__, cells
    )
    copied.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(copied, function)
    return copied


def _checking(function: Function, tool: str, parent: ParentCall | None) -> Function:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return function
    converters = _pydantic_converters(function) if hasattr(function, "raw_function") else {}

    def check(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        try:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            received = {
                name: converters[name](value) if name in converters else value
                for name, value in bound.arguments.items()
            }
        except (TypeError, ValueError):
            # The function will not accept these, and says why in its own way.
            return
        check_received(tool, received, parent)

    if inspect.iscoroutinefunction(function):

        async def checking_async(*args: Any, **kwargs: Any) -> Any:
            check(args, kwargs)
            return await function(*args, **kwargs)

        return functools.wraps(function)(checking_async)

    def checking(*args: Any, **kwargs: Any) -> Any:
        check(args, kwargs)
        return function(*args, **kwargs)

    return functools.wraps(function)(checking)


@functools.lru_cache(maxsize=1024)
def _pydantic_converters(function: Function) -> dict[str, Function]:
    """`pydantic.validate_call` keeps its function out of reach, so its conversions are repeated here."""
    converters: dict[str, Function] = {}
    with contextlib.suppress(Exception):
        for name, hint in get_type_hints(function.raw_function, include_extras=True).items():  # type: ignore[attr-defined]
            with contextlib.suppress(Exception):
                converters[name] = functools.partial(_converted, TypeAdapter(hint))
    return converters


def _converted(adapter: TypeAdapter[Any], value: Any) -> Any:
    try:
        return adapter.validate_python(value)
    except ValueError:
        # Such as a default, which is not validated.
        return value
