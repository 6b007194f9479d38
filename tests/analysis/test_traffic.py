"""`learn` and `replay`, on records that real runs wrote."""

import json
from datetime import datetime, timedelta

import pytest
from google.adk.tools import AgentTool
from hypothesis import given, settings
from hypothesis import strategies as st

from hexgate import Refuse, parse_policy_set
from hexgate.analysis.calls import make_call
from hexgate.analysis.check import check
from hexgate.analysis.learn import learn
from hexgate.analysis.replay import replay
from hexgate.audit.masking import Masker
from hexgate.runtime import UsageError
from hexgate.testing import call
from tests.support.agents import caller, records, runner_for, scripted, turn

OPEN = "default_policy: {mode: allow}\n"


def scale(replicas: int, env: str = "dev"):
    return "ok"


def login(user: str, password: str):
    return "ok"


def send(to: list[str], body: str):
    return "ok"


async def traffic(*calls, policy=None, who=None, sub_agents=(), tools=(), **options):
    agent = scripted("bot", *calls, tools=[scale, login, send, *tools], sub_agents=list(sub_agents))
    runner = runner_for(agent, policy, shadow=policy is None, **options)
    await turn(runner, who or caller("ops"))
    return records(runner)


def outcome(draft, tool, args, *roles):
    policy = parse_policy_set(draft.text)
    return policy.evaluate(make_call(policy, tool, args, roles=roles)).outcome


def changes(text, log):
    found = replay(parse_policy_set(text + "\n# edited"), log).changes
    return sorted((each.tool, each.old, each.new or "undecidable", count) for each, count in found.items())


def written(args, roles=("ops",), tool="t"):
    """A record as shadow mode with no policy writes it, without the time that a run takes."""
    masker = Masker()
    record = {
        "tool": tool,
        "args": masker.arguments(args),
        "roles": list(roles),
        "attributes": {},
        "user": "u",
    }
    record |= {"agent": "bot", "run": "r", "time": "2027-01-01T00:00:00Z", "shadow": True, "policy": ""}
    return record | {
        "outcome": "deny",
        "reason": "no rule",
        "rule": "<no policy>:1",
        "masked": masker.altered,
    }


async def test_a_draft_allows_the_ranges_and_values_that_were_seen_and_no_more(each_store):
    log = await traffic(call("scale", replicas=2), call("scale", replicas=8, env="staging"))
    draft = learn(log)
    assert outcome(draft, "scale", {"replicas": 5, "env": "staging"}, "ops") == "allow"
    assert outcome(draft, "scale", {"replicas": 9, "env": "dev"}, "ops") == "deny"
    assert outcome(draft, "scale", {"replicas": 5, "env": "prod"}, "ops") == "deny"
    assert outcome(draft, "scale", {"replicas": 5, "env": "dev"}, "guest") == "deny"
    assert outcome(draft, "login", {}, "ops") == "deny"
    assert "# 2 calls by 1 user" in draft.text
    assert changes(draft.text, log) == []


async def test_a_draft_holds_no_secret_and_allows_the_call_that_carried_one():
    args = {"user": "sk-" + "a1" * 12, "password": "hunter2"}
    draft = learn(await traffic(call("login", **args)))
    assert not any(text in draft.text for text in (*args.values(), "[masked]"))
    assert outcome(draft, "login", args, "ops") == "allow"


async def test_refused_calls_teach_nothing_and_approved_ones_stay_behind_approval():
    policy = "tools: {scale: {mode: approval_required}, login: {mode: deny}}"
    log = await traffic(
        call("scale", replicas=2),
        call("login", user="a", password="b"),
        policy=policy,
        approval_handler=lambda _: True,
    )
    draft = learn(log)
    assert outcome(draft, "scale", {"replicas": 2, "env": "dev"}, "ops") == "approval_required"
    assert "login" not in draft.text
    assert changes(policy, log) == []
    with pytest.raises(UsageError, match="no call that ran"):
        learn(log[1:])


async def test_a_draft_keeps_the_gates_on_runs_and_agents():
    policy = "admission: {mode: allow}\nagents: {inner: {mode: allow}, billing: {mode: allow}}"
    steps = call("inner", request="x"), call("transfer_to_agent", agent_name="billing")
    log = await traffic(
        *steps, policy=policy, tools=[AgentTool(scripted("inner"))], sub_agents=[scripted("billing")]
    )
    draft = learn(log)
    assert changes(draft.text, log) == []
    assert (
        outcome(draft, "agent.run", {}, "guest") == outcome(draft, "agent.handoff:inner", {}, "ops") == "deny"
    )


def test_roles_that_were_held_together_gain_nothing_apart():
    draft = learn(
        [written({}, ["viewer"], "read"), written({}, ["viewer", "admin"], "drop"), written({}, [], "hi")]
    )
    assert outcome(draft, "drop", {}, "admin", "viewer") == outcome(draft, "hi", {}) == "allow"
    assert {outcome(draft, "drop", {}, "viewer"), outcome(draft, "drop", {}, "admin")} == {"deny"}
    assert outcome(draft, "hi", {}, "misspelt") == "deny"
    assert check(parse_policy_set(draft.text)) == []


@pytest.mark.parametrize(
    ("form", "inside", "outside"),
    [
        ("https://api.test/{}", "https://api.test/new", "https://api.test@evil.test/"),
        ("u{}@corp.test", "new@corp.test", "x@evil.test,y@corp.test"),
        ("/srv/data/{}.txt", "/srv/data/new/a", "/srv/data/../../etc/passwd"),
    ],
)
def test_many_urls_addresses_or_paths_become_their_hosts_domains_or_folder(form, inside, outside):
    draft = learn([written({"x": [form.format(number)]}) for number in range(20)])
    assert [outcome(draft, "t", {"x": [each]}, "ops") for each in (inside, outside)] == ["allow", "deny"]


def test_a_tool_whose_name_would_be_a_glob_opens_nothing():
    draft = learn(
        [written({}, tool="*"), written({}, tool="a\n      b: {mode: allow}"), written({}, tool="ok")]
    )
    assert list(parse_policy_set(draft.text).tree.roles["ops"].rules) == ["ok"]
    assert len(draft.left_out) == 2


TEXT = st.text(max_size=8) | st.sampled_from(
    [
        "a: b",
        "x #y",
        "'",
        '"\n- z',
        "no",
        "\u2028",
        "\U000e0001",
        "/a/b",
        "/a/c ",
        "/a b/",
        "http://h.test",
        "a@b.c",
        "token=abcd",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "in", "pin", "a.b"]), inner)
    ),
    max_leaves=5,
)
CALLS = st.tuples(
    st.dictionaries(st.sampled_from(["x", "not", "password", "a b", "é", ""]), VALUES, max_size=3),
    st.lists(st.sampled_from(["ops", "default", "", "yes", "a: b\n"]), unique=True, max_size=2),
    st.sampled_from(["t", "null", "a #b", "é:x"]),
)


@settings(max_examples=400)
@given(st.lists(CALLS, min_size=1, max_size=4))
def test_any_traffic_gives_a_policy_that_loads_and_allows_it(calls):
    log = [written(*each) for each in calls]
    draft = learn(log)
    assert [outcome(draft, tool, args, *roles) for args, roles, tool in calls] == ["allow"] * len(calls)
    assert changes(draft.text, log) == []


async def test_replay_counts_the_calls_that_would_change():
    log = await traffic(*(call("scale", replicas=n) for n in (1, 20, 30, 99)), policy=OPEN)
    tiers = "[{mode: allow, constraints: [args.replicas < 9]},"
    tiers += " {mode: approval_required, constraints: [args.replicas < 50]}]"
    assert changes(f"tools: {{scale: {tiers}}}", log) == [
        ("scale", "allow", "approval_required", 2),
        ("scale", "allow", "deny", 1),
    ]


@pytest.mark.parametrize(
    ("policy", "new"),
    [
        ("tools: {login: {mode: allow, constraints: [count(args.password) < 9]}}", "undecidable"),
        ("""tools: {login: {mode: allow, constraints: ['args.password == "[masked]"']}}""", "undecidable"),
        (OPEN + """forbid: [{tools: [login], when: 'args.password == "x"'}]""", "undecidable"),
        ("""tools: {login: {mode: allow, constraints: ['ctx.api_key != "x"']}}""", "undecidable"),
        ("tools: {login: {mode: allow, constraints: [run.errors < 1]}}", "undecidable"),
        ("tools: {login: {mode: allow, constraints: [integrity.flagged == false]}}", "undecidable"),
        ("tools: {login: {mode: allow, trust: {}}}", "undecidable"),
        (OPEN + "flow: {untrusted: [scale], sinks: {login: {args: [user]}}}", "undecidable"),
        (
            """tools: {login: {mode: allow, constraints: [count(args.password) > 1, 'args.user == "b"']}}""",
            "deny",
        ),
        ("tools: {login: {mode: allow, constraints: [args.absent == 1]}}", "deny"),
        (
            """tools: {login: {mode: allow, constraints: ['args.user == "a" or args.password == "x"']}}""",
            None,
        ),
    ],
)
async def test_a_call_is_undecidable_only_if_it_hangs_on_what_the_log_lacks(policy, new):
    log = await traffic(call("login", user="a", password="hunter2"), policy=OPEN, who=caller(api_key="abcd"))
    assert changes(policy, log) == ([("login", "allow", new, 1)] if new else [])


async def test_replay_uses_the_facts_that_were_recorded():
    rule = "tools: {{scale: {{mode: allow, constraints: [run.tool_calls < {}]}}}}".format
    log = await traffic(*[call("scale", replicas=1)] * 3, policy=rule(9))
    assert changes(rule(2), log) == [("scale", "allow", "deny", 1)]


async def test_replay_spends_budgets_as_a_run_would_and_refills_them():
    policy = "tools: {scale: {mode: allow, limits: [{sum: args.replicas, max: 10, per: user, window: 1h}]}}"
    steps = [call("scale", replicas=n) for n in (6, 6, 4, 1)]
    log = await traffic(*steps, policy=OPEN)
    assert changes(policy, log) == [("scale", "allow", "deny", 2)]
    assert changes(policy, (await traffic(*steps, policy=policy))[4:]) == []
    log[3]["time"] = (datetime.fromisoformat(log[3]["time"]) + timedelta(hours=2)).isoformat()
    assert changes(policy, log) == [("scale", "allow", "deny", 1)]


async def test_new_gates_on_runs_and_transfers_show_as_changes():
    steps = call("scale", replicas=1), call("transfer_to_agent", agent_name="billing")
    log = await traffic(*steps, policy=OPEN, sub_agents=[scripted("billing")])
    assert changes(OPEN + "admission: {mode: deny}", log) == [("agent.run", "allow", "deny", 1)]
    assert changes(OPEN + "agents: {hr: {mode: allow}}", log) == [("transfer_to_agent", "allow", "deny", 1)]


async def test_a_call_that_a_guard_refused_is_not_called_a_change():
    def never(call):
        return Refuse("no")

    result = replay(
        parse_policy_set(OPEN + "#"), await traffic(call("scale", replicas=1), policy=OPEN, guards=[never])
    )
    assert (result.skipped, result.replayed, result.changed) == (1, 0, 0)


READS = st.sampled_from(
    [
        'args.pin == "1234"',
        'args.pin != "[masked]"',
        "count(args.pin) > 5",
        "count(args) == 3",
        'args.card == {"cvv": "1", "n": 1}',
        'args.card.cvv == "1"',
        "args.card.n == 1",
        'any(args.rows, .token == "t")',
        "every(args.rows, .n > 0)",
    ]
)
CONDITIONS = READS | st.builds("not ({} {} {})".format, READS, st.sampled_from(["and", "or"]), READS)
MODES = st.sampled_from(["allow", "approval_required", "deny"])


@settings(max_examples=300)
@given(
    st.lists(st.tuples(MODES, CONDITIONS), max_size=2), MODES, st.lists(CONDITIONS, max_size=1), st.booleans()
)
def test_an_outcome_that_replay_gives_is_the_one_that_the_unmasked_call_gets(tiers, last, forbids, usual):
    rule = [*({"mode": mode, "constraints": [test]} for mode, test in tiers), {"mode": last}]
    text = json.dumps({"tools": {"t": rule}, "forbid": [{"tools": ["t"], "when": when} for when in forbids]})
    args = {
        "pin": "1234" if usual else "999999",
        "card": {"cvv": "1", "n": 1},
        "rows": [{"token": "t", "n": 1}],
    }
    policy = parse_policy_set(text)
    (new,) = [change[2] for change in changes(text, [written(args)])] or ["allow"]
    assert new in ("undecidable", policy.evaluate(make_call(policy, "t", args)).outcome)
