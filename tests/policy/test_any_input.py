"""Whatever a file holds, it loads or raises a `PolicyError` that can be shown."""

import copy
import json
import random
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from hexgate import HexgateContext, PolicyError, load_policy_set, parse_policy_set
from hexgate.runtime import Call
from tests.policy.asking import VECTORS, allowing

FULL = """
version: 1
constraints: [run.tool_calls < 9]
forbid: [{tools: ["d*"], when: args.x == 1, reason: "no"}]
roles:
  base:
    is_mixin: true
    consts: {l: [1], s: a}
    guards: {g: {enabled: false}}
    usage: {on_unavailable: deny}
    admission: {mode: allow}
    agents: {b: {mode: allow, via: [tool]}}
    skills: {k: [{mode: allow, via: [script]}, {mode: deny}]}
  default:
    inherits: [base]
    default_policy: {mode: approval_required, approvers: [x], expires_in: 5m}
    tools:
      t:
        - mode: allow
          constraints: [args.x in consts.l]
          file_scope: {arg: [p], allowed_paths: ["a/**"], denied_paths: ["*.k"]}
          limits: [{calls: 1, per: run}, {sum: args.x, max: 2.5, per: user, window: 1h}]
          trust: {min_tier: 1, require_sma: false, deny_on_violation: low}
          redact: [x]
"""
YAML_PIECES = [
    *"[]{},:#&*!|>'\"%@`-?~\\\t\n\r \0\x1b\x85\u2028\ufeff\ud800é",
    *("&a ", "*a", "<<: ", "---\n", "...\n", "!!str ", "!!python/object ", "? ", "- ", ": ", "\n  ", "1e999"),
    *('"\\ud800"', '"\\U7fffffff"', "%YAML 9.9\n", "%TAG ! %ff\n", "!%ff ", "9" * 5000, "0." + "1" * 400),
]
TOKENS = r"""
args.x args.x args args. ctx.a.b consts.l consts.s consts.n consts consts.no run.tools_used run.id run user
user.roles role tool agent . .a ( ) ( ) [ ] { } : , , == != < >= in not and or 1 -0 1e999 1.5 "a" "(" ""
"\ud800" "\b" " ' null true NaN count( host( every( any( matches( within( contains( \ é
"""
ODD = [
    None,
    True,
    0,
    -1,
    1e300,
    10**40,
    "",
    " ",
    "*",
    "[z-a]",
    "..",
    "a\0",
    "base",
    "1h",
    [],
    [[]],
    [None],
    {},
]


def check(read):
    """Returns whether it loaded."""
    try:
        policy = read()
    except PolicyError as error:
        assert all(fault.message and fault.help for fault in error.faults)
        assert b"error[" in str(error).encode()
        return False
    for role in policy.roles:
        caller = HexgateContext(user_id="u", user_roles=[role])
        # Unlike `evaluate`, a plan hides no exception.
        assert policy.plan(caller.user_roles, "t").judge(Call("t", {"x": 1, "p": "a/b"}, caller)).reason
    return True


def check_text(text):
    return check(lambda: parse_policy_set(text))


@settings(max_examples=300)
@given(st.text(st.characters()) | st.lists(st.sampled_from(YAML_PIECES)).map("".join))
def test_any_text(text):
    check_text(text)


@settings(max_examples=200)
@given(st.binary() | st.builds(str.encode, st.text(), st.sampled_from(["utf-8", "utf-16", "utf-32"])))
def test_any_bytes(content):
    Path("p.yaml").write_bytes(content)
    check(lambda: load_policy_set("p.yaml"))


def test_any_damage_to_a_real_policy():
    pick, texts = random.Random(0), [vector["policy"] for vector in VECTORS] + [FULL] * 100

    def damaged(text):
        for _ in range(pick.randint(1, 3)):
            at = pick.randint(0, len(text))
            text = text[:at] + pick.choice([*YAML_PIECES, ""]) + text[at + pick.choice([0, 0, 1, 5]) :]
        return text

    assert {check_text(damaged(pick.choice(texts))) for _ in range(3000)} == {True, False}


def test_any_run_of_tokens_as_an_expression():
    pick, consts = random.Random(0), {"l": [1, None, {}], "s": "(", "n": None}
    forms = ["{} == {}", "{} < {}", "{} in {}", "matches({}, {})", "within({}, {})", "any({}, . == {})"]
    forms += ["host({}) in {}", "count({}) != {}", "{}{}"]

    def expression():
        sides = (" ".join(pick.choices(TOKENS.split(), k=pick.choice([1, 1, 1, 2, 6]))) for _ in range(2))
        return json.dumps(allowing(pick.choice(forms).format(*sides), consts=consts))

    assert {check_text(expression()) for _ in range(5000)} == {True, False}


def places(data, path=()):
    yield path
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield from places(data[key], (*path, key))


@pytest.mark.parametrize("value", ODD, ids=repr)
def test_any_value_in_any_place(value):
    whole = yaml.safe_load(FULL)
    assert check_text(FULL)
    for *parents, key in filter(None, places(whole)):
        data = holder = copy.deepcopy(whole)
        for parent in parents:
            holder = holder[parent]
        holder[key] = value
        check_text(json.dumps(data))


@pytest.mark.parametrize("path", ["absent.yaml", "a\0b", "x" * 5000], ids=["absent", "NUL", "long"])
def test_a_path_that_cannot_be_read_is_a_policy_error(path):
    with pytest.raises(PolicyError, match="unreadable"):
        load_policy_set(path)
