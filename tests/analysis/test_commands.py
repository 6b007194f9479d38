"""The commands, in this process, as importing ADK in another takes seconds."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from click.testing import CliRunner
from google.adk.tools import AgentTool

from hexgate import load_policy_set
from hexgate.cli import main
from hexgate.testing import assert_covered, assert_outcome, call, policy_cases
from tests.support.agents import caller, records, runner_for, scripted, turn

COMMANDS = ("init", "check", "test", "explain", "matrix", "learn", "replay", "schema")
AGENT = '''
from typing import Literal
from google.adk.agents import BaseAgent, LlmAgent
from google.adk.tools import AgentTool, FunctionTool, google_search

print("loading")

def read_mail(folder: Literal["in: box", "no"]):
    """Reads\\x1b[31m mail.\\u2028      evil: {mode: allow}"""

def send_mail(to: list[str], urgent: bool = False): ...

odd = FunctionTool(lambda: None)
odd.name = "*"
helper = LlmAgent(name="helper", model="m", tools=[google_search])
root_agent = LlmAgent(name="bot", model="m", tools=[read_mail, AgentTool(helper), send_mail])
mixed = LlmAgent(name="mixed", model="m", tools=[AgentTool(helper)], sub_agents=[BaseAgent(name="remote")])
bare = LlmAgent(name="bare", model="m")
starred = LlmAgent(name="starred", model="m", tools=[odd, send_mail])
'''
POLICY = """\
roles:
  ops:
    tools:
      scale:
        - {mode: allow, constraints: [args.replicas <= 10]}
        - {mode: approval_required}
"""
CASES = "cases:\n  - {name: café, roles: [ops], tool: scale, args: {replicas: 3}, expect: allow}\n"


def hexgate(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode())


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.startswith("mailer")]:
        del sys.modules[name]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_and_json(name):
    text = hexgate(name, "--help").stdout
    assert f"Example: hexgate {name}" in text
    assert "--json" in text


@pytest.mark.parametrize("target", ["mailer:root_agent", "mailer", "mailer.py:mixed", "mailer:bare"])
def test_init_writes_what_passes_check_and_test_where_a_runner_looks(target):
    write("mailer.py", AGENT)
    made = json.loads(hexgate("init", target, "--json").stdout)
    assert hexgate("check", "--agent", target).exit_code == 0
    assert hexgate("test").exit_code == 0
    runner = runner_for(scripted(Path(made["policy"]).stem), None)
    assert runner.policy.hash == load_policy_set(made["policy"]).hash
    assert not any(runner.policy.plan((), tool).possible for tool in [*made["tools"], "evil"])
    assert Path(made["policy"]).read_text().replace("\n", "").isprintable()


def test_init_reads_an_adk_agent_folder():
    write("agents/mailer/__init__.py", "from . import agent")
    write("agents/mailer/agent.py", AGENT)
    made = json.loads(hexgate("init", "agents/mailer", "--json").stdout)
    assert made["tools"] == ["read_mail", "helper", "google_search", "send_mail"]


def test_init_writes_no_glob_for_a_tool_that_is_named_like_one():
    write("mailer.py", AGENT)
    hexgate("init", "mailer:starred")
    assert list(load_policy_set("policies/starred.yaml").tree.roles["default"].rules) == ["send_mail"]


def test_the_examples_in_a_first_policy_work_once_uncommented():
    write("mailer.py", AGENT)
    hexgate("init", "mailer")
    text = Path("policies/bot.yaml").read_text().replace("mode: deny", "mode: allow")
    text = re.sub(r"(?m)^( *)# (?=  |(constraints|operator|forbid|flow):$)", r"\1", text)
    write("policies/bot.yaml", text.replace("mode: approval_required", "mode: allow"))
    assert hexgate("check", "--agent", "mailer", "--ignore", "wide-default").exit_code == 0
    for facts, expect in [
        ({}, "allow"),
        ({"integrity.flagged": True}, "deny"),
        ({"flow.untrusted": ["to"]}, "approval_required"),
    ]:
        assert_outcome("policies/bot.yaml", "send_mail", {"to": ["a"]}, facts=facts, expect=expect)


@pytest.mark.parametrize("name", ["policies/bot.yaml", "policies/bot.test.yaml", "policy.yaml"])
def test_init_neither_overwrites_nor_shadows_a_file(name):
    write("mailer.py", AGENT)
    write(name, "# mine")
    assert hexgate("init", "mailer").exit_code == 2
    assert [(str(file), file.read_text()) for file in Path().rglob("*.yaml")] == [(name, "# mine")]


@pytest.mark.parametrize(
    ("target", "said"),
    [("absent:a", "No module named"), ("mailer:root", "`root_agent`"), ("mailer:odd", "not an ADK agent")],
)
def test_an_agent_that_cannot_be_loaded_is_named_with_the_cause(target, said):
    write("mailer.py", AGENT)
    done = hexgate("init", target)
    assert (done.exit_code, said in done.stderr) == (2, True)


def test_check_exits_1_for_a_fault_and_2_for_no_file():
    assert hexgate("check").exit_code == hexgate("check", "absent.yaml").exit_code == 2
    write("policy.yaml", "tools:\n  a: {mode: alow}")
    done = hexgate("check", "--json", "--ignore", "unknown-value")
    (finding,) = json.loads(done.stdout)["findings"]
    assert (done.exit_code, finding["code"], finding["line"]) == (1, "unknown-value", 2)


@pytest.mark.parametrize("given", [(), ("policies",)])
def test_a_folder_with_a_file_for_each_agent_is_several_policies(given):
    write("policies/a.yaml", POLICY)
    write("policies/a.test.yaml", CASES)
    write("policies/b.yaml", "tools: {x: {mode: allow}}")
    assert json.loads(hexgate("check", *given, "--json").stdout)["policies"] == [
        "policies/a.yaml",
        "policies/b.yaml",
    ]
    assert hexgate("test", *given).exit_code == 0
    assert "name one of them" in hexgate("matrix", *given).stderr
    assert hexgate("explain", *given, "--agent", "b", "x").stdout.startswith("allow")


@pytest.mark.parametrize("given", [(), ("policies",)])
def test_a_folder_with_a_file_for_each_role_is_one_policy(given):
    write("policies/viewer.yaml", "tools: {scale: {mode: allow}}")
    write("policies/ops.yaml", "inherits: [viewer]")
    write("policies/all.test.yaml", CASES)
    assert json.loads(hexgate("matrix", *given, "--json").stdout)["roles"] == ["ops", "viewer"]
    assert hexgate("test", *given, "--require-coverage").exit_code == 0
    Path("policies/all.test.yaml").rename("policies/ops.test.yaml")
    assert hexgate("test", "policies/ops.test.yaml").exit_code == 0


def test_the_configured_policy_comes_before_the_conventional_one(monkeypatch):
    write("policy.yaml", "")
    write("other.yaml", POLICY)
    monkeypatch.setenv("HEXGATE_LOCAL_POLICY", "other.yaml")
    assert hexgate("explain", "--role", "ops", "scale", "replicas=3").stdout.startswith("allow")


def test_explain_reads_json_values_and_escapes_what_it_prints():
    write("policy.yaml", POLICY)
    found = json.loads(
        hexgate("explain", "--role", "ops", "scale", "replicas=30", "a=NaN", 'b="3"', "--json").stdout
    )
    assert (found["outcome"], found["args"]) == ("approval_required", {"replicas": 30, "a": "NaN", "b": "3"})
    text = hexgate("explain", "policy.yaml", "--role", "ops", "scale", "replicas=\u202e\x9b2J").stdout
    assert "args.replicas <= 10: unknown  (policy.yaml:5)" in text
    assert text.isascii()
    assert hexgate("explain", "scale", "replicas").exit_code == 2


def test_a_failing_case_exits_1_and_an_untried_tier_is_listed():
    write("policy.yaml", POLICY)
    assert hexgate("test").exit_code == 2
    write("policy.test.yaml", "\ufeff" + CASES.replace("\n", "\r\n"))
    done = hexgate("test", "policy.test.yaml")
    assert (done.exit_code, done.stdout.splitlines()[0]) == (
        0,
        "not covered: policy.yaml:6: scale: approval_required",
    )
    assert hexgate("test", "--require-coverage").exit_code == 1
    write("policy.test.yaml", CASES.replace("3", "30"))
    done = hexgate("test")
    assert (done.exit_code, done.stdout.splitlines()[0]) == (1, "FAILED policy.test.yaml:2: café")


@pytest.mark.parametrize("fault", ["role: ops", "roles: ops", "facts: {run.calls: 1}", "args: {on: no}"])
def test_a_case_that_would_not_test_what_it_says_is_refused_with_its_line(fault):
    write("policy.yaml", POLICY)
    write("policy.test.yaml", f"cases:\n  - {{tool: scale, expect: deny, {fault}}}")
    done = hexgate("test")
    assert (done.exit_code, "policy.test.yaml:2:" in done.stderr) == (2, True)


def test_the_pytest_helpers_fail_when_the_command_would():
    write("policy.yaml", POLICY)
    write("policy.test.yaml", CASES + "  - {roles: [ops], tool: scale, expect: deny, reason: forbidden}\n")
    good, bad = policy_cases("policy.yaml")
    good.check()
    with pytest.raises(AssertionError, match="expected deny because of `forbidden`"):
        bad.check()
    with pytest.raises(AssertionError, match=r"policy\.yaml:6"):
        assert_covered()
    with pytest.raises(AssertionError, match="expected allow, got deny"):
        assert_outcome("policy.yaml", "scale", {"replicas": 1}, expect="allow")


def test_the_schemas_accept_good_files_and_refuse_bad_ones():
    for options, text in [((), POLICY), (("--tests",), CASES)]:
        validator = jsonschema.Draft7Validator(json.loads(hexgate("schema", *options).stdout))
        assert validator.is_valid(yaml.safe_load(text))
        assert not validator.is_valid(yaml.safe_load(text.replace("allow", "alow")))


def test_neither_the_commands_nor_the_pytest_helpers_load_adk_or_z3():
    modules = ", ".join(["sys", "hexgate.testing", *(f"hexgate.cli.{name}" for name in COMMANDS)])
    program = f"import {modules}; print([name for name in ('google.adk', 'z3') if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


async def test_learn_and_replay_keep_to_one_agent_of_a_shared_store_or_an_export(cli):
    def scale(replicas: int): ...

    def other(): ...

    inner = scripted("inner", call("scale", replicas=3), tools=[scale])
    bot = scripted("bot", call("transfer_to_agent", agent_name="inner"), sub_agents=[inner])
    for agent in (bot, scripted("second", call("other"), tools=[other])):
        runner = runner_for(agent, None, shadow=True)
        await turn(runner, caller("ops"))
    assert len(records(runner)) == 3
    write("log.jsonl", "\ufeff" + cli("audit", "export").stdout.replace("\n", "\r\n\r\n"))
    assert "mixes the calls of bot, second" in hexgate("learn").stderr
    assert hexgate("learn", "-o", "policies/bot.yaml").exit_code == 0
    assert (
        hexgate("learn", "--agent", "bot", "--from", "log.jsonl").stdout
        == Path("policies/bot.yaml").read_text()
    )
    assert hexgate("learn", "-o", "policies/bot.yaml").exit_code == 2
    assert hexgate("replay").stdout == "Replayed 2 calls of bot: 0 would change, 0 undecidable.\n"
    done = hexgate("replay", "policies/bot.yaml", "--agent", "second", "--json")
    assert (done.exit_code, json.loads(done.stdout)["changes"][0]["tool"]) == (1, "other")
    assert hexgate("replay", "--until", "1d").exit_code == 2
    write("log.jsonl", '{"kind": "decision"}')
    assert "log.jsonl:1:" in hexgate("replay", "--from", "log.jsonl").stderr


async def test_replay_knows_an_agent_tool_that_a_new_gate_would_shut_out():
    agent = scripted("bot", call("inner", request="x"), tools=[AgentTool(scripted("inner"))])
    await turn(runner_for(agent, None, shadow=True))
    write("policy.yaml", "tools: {inner: {mode: allow}}\nagents: {other: {mode: allow}}")
    (change,) = json.loads(hexgate("replay", "--json").stdout)["changes"]
    assert (change["tool"], change["new"]) == ("inner", "deny")


SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("files")

@server.tool()
def erase(path: str, force: bool = False) -> str:
    return "gone"

server.run()
"""
CLIENT = """
import sys
from google.adk.agents import LlmAgent
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
from mcp import StdioServerParameters

server = StdioServerParameters(command=sys.executable, args=["server.py"])
toolset = McpToolset(connection_params=StdioConnectionParams(server_params=server, timeout=25))
root_agent = LlmAgent(name="bot", model="m", tools=[toolset])
"""


def test_check_reads_the_tools_of_a_real_mcp_server(cli):
    write("server.py", SERVER)
    write("client.py", CLIENT)
    write("policy.yaml", "tools: {erase: {mode: allow, constraints: [args.forced == false]}}")
    (finding,) = json.loads(cli("check", "--agent", "client", "--json").stdout)["findings"]
    assert (finding["code"], finding["help"]) == ("unknown-argument", "the closest name is `force`")
