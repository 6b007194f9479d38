"""Short ways to put a question to a policy."""

import json
from pathlib import Path

import pytest

from hexgate import HexgateContext, PolicyError, parse_policy_set
from hexgate.runtime import Call

VECTORS = [
    json.loads(line) for line in Path(__file__).with_name("vectors.jsonl").read_text("utf-8").splitlines()
]


def load(policy):
    """`policy` is YAML text, or the data that it would hold."""
    return parse_policy_set(policy if isinstance(policy, str) else json.dumps(policy), "p.yaml")


def decide(policy, tool="t", args=None, *, roles=(), attributes=None, **more):
    caller = HexgateContext(user_id="ana", user_roles=roles, attributes=attributes)
    return load(policy).evaluate(Call(tool, args or {}, caller, **more))


def outcome(*arguments, **options):
    return decide(*arguments, **options).outcome.value


def allowing(*constraints, **more):
    """A policy that allows the tool `t` when the constraints hold."""
    return {"tools": {"t": {"mode": "allow", "constraints": list(constraints)}}, **more}


def truth(expression, args=None, *, consts=None, **options):
    """True, False, or None if neither the expression nor its negation lets a call through."""
    holds, fails = (
        decide(allowing(text, consts=consts or {}), "t", args, **options).allowed
        for text in (expression, f"not ({expression})")
    )
    return {(True, False): True, (False, True): False, (False, False): None}[holds, fails]


def error(policy):
    with pytest.raises(PolicyError) as caught:
        load(policy)
    return caught.value


def codes(policy):
    return [fault.code for fault in error(policy).faults]
