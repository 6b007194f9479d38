"""What ADK's commands load from a folder whose agent is protected."""

import importlib
import pickle
import sys

import pytest
from google.adk.apps import App
from google.adk.cli.utils.agent_loader import AgentLoader

AGENT = """
from google.adk.agents import LlmAgent
from google.adk.apps import App
from hexgate.adapters.google import protect

root_agent = LlmAgent(name="teller", model="unused")
app = App(name="bank", root_agent=root_agent)
{last}
"""
LAZY = """
from .agent import root_agent

def __getattr__(name):
    return getattr(agent, name)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    def write(init, last="app = protect(app)"):
        (tmp_path / "bank").mkdir()
        (tmp_path / "bank/__init__.py").write_text(init)
        (tmp_path / "bank/agent.py").write_text(AGENT.format(last=last))
        (tmp_path / "policy.yaml").touch()
        monkeypatch.syspath_prepend(tmp_path)
        return AgentLoader(str(tmp_path))

    yield write
    for name in ("bank", "bank.agent"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("init", ["", "from . import agent", "from .agent import app, root_agent", LAZY])
def test_adk_loads_the_protected_app(folder, init):
    loaded = folder(init).load_agent("bank")

    assert isinstance(loaded, App) and loaded is sys.modules["bank.agent"].app


@pytest.mark.parametrize(
    ("init", "last"),
    [
        ("from .agent import root_agent", "app = protect(app)"),
        ("", "protect(app)"),
        (LAZY, "protect(app)"),
        ("from .agent import app", "protected = protect(app)"),
        ("", "protected = protect(app); del app"),
        ("", "protected = protect(app); app = 'a web server'"),
    ],
)
def test_adk_cannot_load_the_original_in_its_place(folder, init, last):
    loader = folder(init, last)

    for _ in range(2):
        with pytest.raises(Exception, match="ADK would run it with no policy"):
            loader.load_agent("bank")


def test_other_code_sees_the_package_as_it_was(folder):
    folder("from .agent import root_agent")

    package = importlib.import_module("bank")

    assert not hasattr(package, "app")
    assert pickle.loads(pickle.dumps(package)) is package
