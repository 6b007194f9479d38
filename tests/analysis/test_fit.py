import logging
from typing import Literal

import pytest
from google.adk.agents import BaseAgent
from google.adk.code_executors import UnsafeLocalCodeExecutor
from google.adk.tools import AgentTool, FunctionTool, ToolContext, google_search
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import START, Workflow
from pydantic import BaseModel

from hexgate import parse_policy_set
from hexgate.adapters.google import wrapping
from hexgate.adapters.google.surveying import survey, survey_with_toolsets
from hexgate.analysis.check import blind_spots, check
from tests.support.agents import runner_for, scripted


class Card(BaseModel):
    number: str
    limit: int


def scale(replicas: int, env: Literal["dev", "prod"], tool_context: ToolContext, note: str | None = None): ...


def pay(card: Card, cards: list[Card], extra: dict): ...


def ping(): ...


class Toolset(BaseToolset):
    closed = False

    async def get_tools(self, readonly_context=None):
        return [FunctionTool(scale)]

    async def close(self):
        self.closed = True


class Unreachable(BaseToolset):
    async def get_tools(self, readonly_context=None):
        raise ConnectionError("http://127.0.0.1/?key=hunter2")


class Custom(BaseAgent):
    pass


AGENT = scripted("bot", tools=[scale, pay, ping])
OPEN = "default_policy: {mode: allow}\n"


def findings(text, agent=AGENT, how=survey):
    return check(parse_policy_set(text, "p.yaml"), how(agent))


def codes(*arguments):
    return [each.code for each in findings(*arguments)]


def rule(tool, constraint):
    return f"{OPEN}tools:\n  {tool}:\n    mode: allow\n    constraints:\n      - {constraint}\n"


def test_an_unknown_argument_is_underlined_with_the_closest_name_and_a_call():
    (found,) = findings(rule("scale", "args.replica <= 10"))
    assert str(found) == (
        "p.yaml:6:9: error[unknown-argument]: `scale` has no argument `replica`\n"
        "  6 |       - args.replica <= 10\n"
        "    |         ^^^^^^^^^^^^\n"
        "  help: the closest name is `replicas`\n"
        "  example: --role default scale replicas=1 env=dev -> deny"
    )


@pytest.mark.parametrize(
    ("tool", "constraint", "code"),
    [
        ("scale", "args.tool_context == 1", "unknown-argument"),
        ("scale", "args.env.name == 1", "unknown-argument"),
        ("ping", "args.host == 1", "unknown-argument"),
        ("pay", "args.card.limits < 1", "unknown-argument"),
        ("pay", "every(args.cards, .limt < 1)", "unknown-argument"),
        ("scale", 'args.replicas == "3"', "impossible-type"),
        ("scale", 'args.replicas in ["3"]', "impossible-type"),
        ("scale", "5 < args.note", "impossible-type"),
        ("scale", "args.replicas == args.env", "impossible-type"),
        ("scale", 'startswith(args.replicas, "1")', "impossible-type"),
        ("scale", "count(args.replicas) < 3", "impossible-type"),
        ("scale", "every(args.env, . == 1)", "impossible-type"),
        ("pay", "any(args.cards, .number > 4)", "impossible-type"),
        ("scale", 'args.env != "production"', "impossible-value"),
    ],
)
def test_a_constraint_that_does_not_fit_the_signature_is_reported(tool, constraint, code):
    assert codes(rule(tool, constraint)) == [code]


@pytest.mark.parametrize(
    "text",
    [
        rule("scale", 'args.replicas < 2.5 and args.env in ["dev"] and args.note == null'),
        rule("pay", "args.extra.any.thing == 1 and every(args.cards, .limit <= args.card.limit)"),
        OPEN + """constraints: ['tool != "scale" or args.replicas < 5']""",
        OPEN + "tools: {pay: {mode: allow, redact: [number]}, transfer_to_agent: {mode: deny}}",
        "tools: {'p*': {mode: deny}}\nforbid: [{tools: [scale]}]",
    ],
)
def test_a_policy_that_fits_has_no_finding(text):
    assert findings(text) == []


@pytest.mark.parametrize("when", ['args.environment == "prod"', "args.env == 1"])
def test_a_forbid_on_a_missing_or_mistyped_argument_is_flagged_and_denies_under_a_broad_allow(when):
    (found,) = findings(f"{OPEN}forbid: [{{tools: [scale], when: '{when}'}}]")
    assert (found.fault.span.line, found.example.outcome) == (2, "deny")


def test_a_shared_constraint_is_reported_for_each_tool_that_it_shuts_out():
    found = findings(OPEN + "constraints: [args.replicas < 5]")
    assert sorted(each.example.tool for each in found) == ["pay", "ping"]


@pytest.mark.parametrize(
    ("written", "code"),
    [
        ("tools: {scal: {mode: deny}}", "unknown-tool"),
        ("forbid: [{tools: ['delete_*']}]", "unknown-tool"),
        ("flow: {untrusted: [pong, memory], sinks: {scale: {args: [env]}}}", "unknown-tool"),
        ("flow: {untrusted: [ping], sinks: {scale: {args: [envs]}}}", "unknown-argument"),
        ("agents: {billing: {mode: allow}}", "unknown-agent"),
        ("tools: {scale: {mode: allow, redact: [args.notes]}}", "unknown-argument"),
        ("tools: {scale: {mode: allow, file_scope: {arg: path}}}", "unknown-argument"),
        ("tools: {scale: {mode: allow, limits: [{sum: args.n, max: 1, per: run}]}}", "unknown-argument"),
        ("tools: {scale: {mode: allow, limits: [{sum: args.env, max: 1, per: run}]}}", "impossible-type"),
    ],
)
def test_names_outside_expressions_are_checked_too(written, code):
    assert codes(OPEN + written) == [code]


def test_nodes_built_ins_code_and_agent_tools_need_rules_too():
    def fetch(node_input: int): ...

    inner = scripted("coder", code_executor=UnsafeLocalCodeExecutor())
    graph = Workflow(
        name="graph", edges=[(START, fetch, scripted("bot", tools=[google_search, AgentTool(inner)]))]
    )
    messages = " ".join(each.fault.message for each in findings("", graph))
    assert codes("", graph) == ["no-rule"] * 4
    assert all(f"`{name}`" in messages for name in ("fetch", "google_search", "coder", "code_execution"))
    assert codes(rule("fetch", 'args.node_input == "a"'), graph) == ["impossible-type"]
    assert codes(rule("code_execution", "count(args.code) < 99"), graph) == []


def test_routes_that_rules_cannot_hold_are_reported():
    agent = scripted("bot", tools=[google_search], sub_agents=[Custom(name="remote")])
    assert codes("tools: {google_search: {mode: approval_required}}", agent) == ["ungated-route"] * 2
    assert codes("tools: {google_search: {mode: allow}}\nagents: {remote: {mode: allow}}", agent) == []
    assert len(blind_spots(survey(agent))) == 2


def test_the_tools_of_a_toolset_are_listed_under_their_prefix_and_checked():
    toolset = Toolset(tool_name_prefix="k8s")
    agent = scripted("bot", tools=[toolset])
    assert codes(rule("k8s_scale", "args.replica < 3"), agent, survey_with_toolsets) == ["unknown-argument"]
    assert codes("tools: {scale: {mode: allow}}", agent, survey_with_toolsets) == ["no-rule", "unknown-tool"]
    assert toolset.closed


def test_a_toolset_that_cannot_be_listed_is_noted_without_its_error_text_and_no_name_is_called_unknown():
    surface = survey_with_toolsets(scripted("bot", tools=[Unreachable()]))
    assert check(parse_policy_set("tools: {anything: {mode: allow}}"), surface) == []
    (note,) = blind_spots(surface)
    assert "ConnectionError" in note
    assert "hunter2" not in note


def warnings(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]


def test_a_runner_logs_what_does_not_fit_as_it_is_built(caplog):
    runner_for(AGENT, rule("scale", "args.replica <= 10"))
    (message,) = warnings(caplog)
    assert "policy.yaml:6:9: error[unknown-argument]" in message


def test_a_runner_is_quiet_for_a_good_policy_a_toolset_or_no_policy_yet(caplog):
    runner_for(AGENT, rule("scale", "args.replicas <= 10"))
    runner_for(scripted("bot", tools=[Unreachable()]), "tools: {anything: {mode: allow}}")
    assert warnings(caplog) == []
    runner_for(AGENT, None, shadow=True)
    assert not any("does not fit" in each for each in warnings(caplog))


def test_a_runner_is_built_even_if_the_check_fails(monkeypatch):
    monkeypatch.setattr(wrapping, "survey", lambda root: 1 / 0)
    assert runner_for(AGENT, OPEN).agent.name == "bot"


def test_once_agents_are_gated_an_agent_tool_needs_its_rule_there():
    agent = scripted("bot", tools=[AgentTool(scripted("inner"))], sub_agents=[scripted("billing")])
    (found,) = findings("tools: {inner: {mode: allow}}\nagents: {billing: {mode: allow}}", agent)
    assert (found.code, "`agents`" in found.fault.help) == ("no-rule", True)
