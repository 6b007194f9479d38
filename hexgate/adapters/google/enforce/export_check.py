"""Stops ADK's commands from loading the original of an app that was protected.

They ask a package for `app` and then for `root_agent`, before they look in its `agent` module. So the common
`from .agent import root_agent`, or a result of `protect` that is not exported, would have them run the original,
with no policy and no sign of that.
"""

import importlib
import inspect
import sys
from types import ModuleType
from typing import Any

from google.adk.apps import App

from hexgate.runtime import UsageError

_ORIGINALS = "__hexgate_originals__"


def refuse_original(root: object) -> None:
    """Call while the agent's module is imported. It and its packages then fail to load, if ADK would get `root`."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        name = frame.f_globals.get("__name__", "__main__")
        module = sys.modules.get(name) if frame.f_code.co_name == "<module>" and name != "__main__" else None
        if module is not None and type(module) in (ModuleType, _Watched):
            module.__class__ = _Watched
            vars(module).setdefault(_ORIGINALS, []).append(root)


class _Watched(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        if name == "app" and sys._getframe(1).f_globals.get("__name__", "").startswith("google.adk."):
            # The module's own `__getattr__` may supply `app`. Asked from here, it is not checked again.
            exported, app = vars(self), getattr(self, "app", None)
            root = app.root_agent if isinstance(app, App) else exported.get("root_agent")
            if any(root is each for each in exported[_ORIGINALS]):
                raise UsageError(
                    f"`{self.__name__}` exports the original agent, so ADK would run it with no policy; "
                    "export what protect() returned there, as `app`"
                )
            if app is not None:
                return app
        return super().__getattribute__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle, which deploys agents, knows only the plain type of module.
        return importlib.import_module, (self.__name__,)
