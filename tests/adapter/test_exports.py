"""What ADK's commands load from a folder whose agent is protected."""

import importlib
import sys

import pytest
from google.adk.apps import App
from google.adk.cli.utils.agent_loader import AgentLoader

AGENT = """
from google.adk.agents import LlmAgent
from google.adk.apps import App
from hexgate.adapters.google import protect

root_agent = LlmAgent(name="teller", model="unused")
{name} = protect(App(name="bank", root_agent=root_agent))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    def write(init, name="app"):
        (tmp_path / "bank").mkdir()
        (tmp_path / "bank/__init__.py").write_text(init)
        (tmp_path / "bank/agent.py").write_text(AGENT.format(name=name))
        (tmp_path / "policy.yaml").touch()
        monkeypatch.syspath_prepend(tmp_path)
        return AgentLoader(str(tmp_path))

    yield write
    for name in ("bank", "bank.agent"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("init", ["", "from . import agent", "from .agent import app, root_agent"])
def test_adk_loads_the_protected_app(folder, init):
    loaded = folder(init).load_agent("bank")

    assert isinstance(loaded, App) and loaded is sys.modules["bank.agent"].app


@pytest.mark.parametrize(("init", "name"), [("from .agent import root_agent", "app"), ("", "protected")])
def test_adk_cannot_load_the_original_in_its_place(folder, init, name):
    loader = folder(init, name)

    for _ in range(2):
        with pytest.raises(Exception, match="ADK would run it with no policy"):
            loader.load_agent("bank")


def test_other_code_sees_the_package_as_it_was(folder):
    folder("from .agent import root_agent")

    assert not hasattr(importlib.import_module("bank"), "app")
