"""Stops ADK's commands from loading the original of an app that was protected.

They ask a package for `app` and then for `root_agent`, before they look in its `agent` module. So the common
`from .agent import root_agent` would have them run the original, with no policy and no sign of that.
"""

import inspect
from typing import Any

from hexgate.runtime import UsageError


def refuse_original(root: object) -> None:
    """Call while the agent's module is imported. It and its packages then fail to load, if ADK would get `root`."""
    importing, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__", "__main__") != "__main__":
            importing.append(frame.f_globals)
    for module in importing:
        _watch(module, root)


def _watch(module: dict[str, Any], root: object) -> None:
    earlier, place = module.get("__getattr__"), module["__name__"]

    def missing(name: str) -> Any:
        try:
            if earlier:
                return earlier(name)
            raise AttributeError(f"module {place!r} has no attribute {name!r}")
        except AttributeError:
            if name == "app" and module.get("root_agent") is root and _adk_is_asking():
                raise UsageError(
                    f"`{place}` exports `root_agent` and no `app`, so ADK would run it with no policy; "
                    "export what protect() returned there, as `app`"
                ) from None
            raise

    module["__getattr__"] = missing


def _adk_is_asking() -> bool:
    frame = inspect.currentframe()
    while frame and (frame.f_globals is globals() or frame.f_code.co_name == "__getattr__"):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith("google.adk.")
