"""All reliance on ADK's private names is in one file, and is checked before a gate is built."""

import ast
import contextlib
import importlib
from pathlib import Path

import pytest
from google.adk.agents.context import Context

import hexgate
from hexgate import HexgateError
from hexgate.adapters.google.enforce import adk_check, adk_internals
from tests.adapters.parts import ALLOW_ALL
from tests.support.agents import runner_for, scripted

ADAPTER = Path(hexgate.__file__).parent / "adapters"


def private_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Attribute) and not (
            isinstance(node.value, ast.Name) and node.value.id == "self"
        ):
            yield node.attr
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("google.adk"):
            yield from (*node.module.split("."), *(each.name for each in node.names))


def used(path):
    names = set(private_names(path)) - {"_replace", "_asdict", "_getframe"}
    return {name for name in names if name.startswith("_") and not name.startswith("__")}


def test_no_other_file_of_the_adapter_uses_a_private_name():
    found = {path.name: used(path) for path in ADAPTER.rglob("*.py") if path.name != "adk_internals.py"}

    assert {name: each for name, each in found.items() if each} == {}


def test_each_private_name_that_is_used_is_checked():
    listed = " ".join([*adk_internals.NEEDED, *adk_internals.NEEDED.values()]).replace(".", " ").split()

    assert used(Path(adk_internals.__file__)) - set(listed) == set()


def test_each_name_is_found_in_the_loaded_modules_too():
    for module in adk_internals.NEEDED:
        # One of them needs a package that ADK does not require.
        with contextlib.suppress(ImportError):
            importlib.import_module(f"google.adk.{module}")

    assert runner_for(scripted("root"), ALLOW_ALL).coverage()


def test_no_runner_is_built_on_an_adk_that_lacks_a_name(monkeypatch):
    monkeypatch.delattr(Context, "_run_node_standalone")

    with pytest.raises(HexgateError, match="_run_node_standalone"):
        runner_for(scripted("root"), ALLOW_ALL)


@pytest.mark.parametrize(
    "needed", [{"tools.moved_away": "Tool"}, {"tools.spanner.search_tool": "NoSuchClass"}]
)
def test_a_name_is_missed_in_a_module_that_is_not_loaded(needed):
    with pytest.raises(HexgateError, match="lacks"):
        adk_check.check_names(needed)
