"""Finds the agent that a command line names."""

from __future__ import annotations

import importlib
import sys
from functools import reduce
from pathlib import Path

from google.adk.apps import App
from google.adk.runners import Runner
from google.adk.workflow import BaseNode

from hexgate.adapters.google.wrapping import inspecting
from hexgate.policy.faults import suggest
from hexgate.runtime import UsageError
from hexgate.runtime.settings import env_file_exported


def load_agent(target: str) -> BaseNode:
    """The agent at `module:name` or `file.py:name`, or in an ADK agent folder. This runs the agent's module.

    The name may be that of an `App` or a runner, and may be left out if it is `root_agent` or the only agent.
    """
    place, _, name = target.rpartition(":")
    if not place or not name.replace(".", "_").isidentifier():
        place, name = target, ""
    try:
        with env_file_exported(), inspecting():
            is_folder = not name and Path(place).is_dir()
            found = _from_folder(Path(place)) if is_folder else _from_module(place, name)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"could not load `{target}`: {type(error).__name__}: {error}") from error
    root = _root(found)
    if root is None:
        raise UsageError(f"`{target}` is a {type(found).__name__}, not an ADK agent, workflow, App or runner")
    return root


def _root(found: object) -> BaseNode | None:
    root = found.root_agent if isinstance(found, App) else found.agent if isinstance(found, Runner) else found
    return root if isinstance(root, BaseNode) else None


def _from_folder(folder: Path) -> object:
    from google.adk.cli.utils.agent_loader import AgentLoader

    folder = folder.resolve()
    sys.path.insert(0, str(Path.cwd()))
    return AgentLoader(str(folder.parent)).load_agent(folder.name)


def _from_module(place: str, name: str) -> object:
    sys.path.insert(0, str(Path.cwd()))
    if place.endswith(".py"):
        file = Path(place).resolve(strict=True)
        folder, place = file.parent, file.stem
        while (folder / "__init__.py").exists():
            folder, place = folder.parent, f"{folder.name}.{place}"
        sys.path.insert(0, str(folder))
    module = importlib.import_module(place)
    agents = {key: root for key, value in vars(module).items() if (root := _root(value))}
    if name:
        if not hasattr(module, name.partition(".")[0]):
            raise UsageError(f"`{place}` has no `{name}`; {suggest(name, agents)}")
        return reduce(getattr, name.split("."), module)
    roots = {root.name: root for root in agents.values() if getattr(root, "parent_agent", None) is None}
    if "root_agent" not in agents and len(roots) != 1:
        raise UsageError(f"say which agent, as in `{place}:{next(iter(agents), 'root_agent')}`")
    return agents.get("root_agent") or roots.popitem()[1]
