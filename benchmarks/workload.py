"""A made-up project of any size: an agent, its policy and cases, and a store that it has filled.

Shapes are drawn at random from a fixed seed. The store is written directly, as real runs would take hours.
"""

import itertools
import json
import os
import random
import tempfile
import time
from contextlib import chdir, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from hexgate import Control, load_policy_set
from hexgate.analysis.calls import make_call
from hexgate.approvals import ApprovalRequest, requests
from hexgate.integrity import sql as integrity
from hexgate.integrity import stored
from hexgate.integrity.sessions import Session, SessionId
from hexgate.limits import Ban, bans, budgets

AGENT = "desk"
POLICY = f"policies/{AGENT}.yaml"
_ROOT = Path(__file__).resolve().parents[1]
_CALLS_IN_SESSION = 10
_ENVS = ("dev", "staging", "prod")
_VERBS = ("get", "list", "update", "send", "delete")
_MODULE = '''\
from google.adk.agents import LlmAgent


def tool(name):
    def function(amount: int, env: str, path: str, to: list[str]) -> str:
        """Does one thing."""

    function.__name__ = name
    return function


root_agent = LlmAgent(name={agent!r}, model="unused", tools=[tool(name) for name in {tools!r}])
'''


class Size(NamedTuple):
    """Each role has a rule for half of the tools. Each session of the log has one budget."""

    roles: int = 10
    tools: int = 50
    forbids: int = 10
    cases: int = 200
    records: int = 20_000
    requests: int = 200
    bans: int = 200


def tool_names(size):
    return [f"{_VERBS[number % len(_VERBS)]}_thing_{number}" for number in range(size.tools)]


def _constraints(chance):
    forms = (
        f"args.amount <= {chance.randrange(10, 5000)}",
        f"args.amount > 0 and args.amount < {chance.randrange(10, 5000)}",
        f"args.env in {json.dumps(chance.sample(_ENVS, 2))}",
        f'args.env != "prod" or ctx.level >= {chance.randrange(5)}',
        f'within(args.path, "/srv/{chance.randrange(3)}")',
        'every(args.to, endswith(., "@example.com"))',
        "args.amount <= consts.most",
    )
    return json.dumps(chance.sample(forms, chance.randint(1, 3)))


def _rule(chance):
    allowing = f"{{mode: allow, constraints: {_constraints(chance)}}}"
    holding = f"{{mode: approval_required, constraints: {_constraints(chance)}}}"
    return chance.choice(("{mode: allow}", allowing, allowing, f"[{allowing}, {holding}]"))


def _policy(size):
    chance, tools = random.Random(0), tool_names(size)
    yield "forbid:"
    for _ in range(size.forbids):
        when = f'args.env == "prod" and args.amount > {chance.randrange(1000, 9000)}'
        yield f"  - {{tools: {json.dumps(chance.sample(tools, 2))}, when: '{when}'}}"
    yield "roles:"
    yield "  staff:\n    is_mixin: true\n    tools:"
    yield "      'list_*': {mode: allow}"
    yield "      pay: {mode: allow, limits: [{sum: args.amount, max: 10000, per: session, window: 24h}]}"
    yield "  default:\n    tools:"
    yield "      'list_*': {mode: allow, constraints: ['args.env == \"dev\"', args.amount < 10]}"
    for number in range(size.roles):
        yield f"  role_{number}:\n    inherits: [staff]\n    consts: {{most: {chance.randrange(100, 900)}}}"
        yield f"    constraints: [count(args.to) <= {chance.randrange(5, 50)}]\n    tools:"
        yield from (f"      {tool}: {_rule(chance)}" for tool in chance.sample(tools, size.tools // 2))


def _decisions(policy, size):
    chance, tools = random.Random(1), tool_names(size)
    while True:
        args = {"amount": chance.randrange(1000), "env": chance.choice(_ENVS), "to": ["bo@example.com"]}
        args["path"] = f"/srv/{chance.randrange(3)}/{chance.randrange(999)}.txt"
        roles = [f"role_{chance.randrange(size.roles)}"]
        yield policy.evaluate(make_call(policy, chance.choice(tools), args, roles=roles))


@contextmanager
def project(size, store=""):
    """Works in a new folder that has the project's files, with none of your own settings."""
    ours = ("HEXGATE_", "OPENENTITY_")
    settings = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        settings |= {"HEXGATE_HOME": f"{folder}/home", "HEXGATE_STORE": store, "PYTHONPATH": str(_ROOT)}
        settings |= {"OPENENTITY_HOME": f"{folder}/identity", "OPENENTITY_KEYCHAIN": "off"}
        with mock.patch.dict(os.environ, settings, clear=True):
            write_files(size)
            yield


def write_files(size):
    """The agent as `desk.py`, its policy and cases, and the policy with one edit as `edited.yaml`."""
    Path("policies").mkdir()
    Path(f"{AGENT}.py").write_text(_MODULE.format(agent=AGENT, tools=[*tool_names(size), "pay"]))
    text = "\n".join([*_policy(size), ""])
    Path(POLICY).write_text(text)
    Path("edited.yaml").write_text(text.replace("args.amount <= consts.most", "args.amount <= 9999", 1))
    cases = (
        {"tool": each.tool, "args": each.args, "roles": each.call.caller.user_roles, "expect": each.outcome}
        for each in itertools.islice(_decisions(load_policy_set(POLICY), size), size.cases)
    )
    lines = (f"  - {json.dumps(case)}\n" for case in cases)
    Path(POLICY).with_suffix(".test.yaml").write_text("".join(["cases:\n", *lines]))


def fill_store(size):
    """Gives the times between which lie all but the oldest and the newest thousand or so records.

    Half of the sessions are ana's, and a tenth are one called `long`, which are the hard cases for filters.
    """
    control, policy = Control(), load_policy_set(POLICY)
    decisions = itertools.cycle(itertools.islice(_decisions(policy, size), 5003))
    numbers, times, count = itertools.count(), [], 0

    def write(amount, tx):
        seq = 0
        while seq < count + amount:
            seq = _add_session(tx, control, policy, decisions, next(numbers))
        control.keyring.writer.seal(tx)
        return seq

    while count < size.records:
        count = control.store.write(partial(write, min(1000, size.records - count)))
        times.append(datetime.now(UTC).isoformat())
    control.store.write(partial(_add_requests_and_bans, size, decisions))
    control.store.close()
    return times[0], times[max(0, len(times) - 2)]


def _add_session(tx, control, policy, decisions, number):
    user = "ana" if number % 2 == 0 else f"user{number % 5003}"
    name, now = f"session-{number}", time.time()
    who = {"user": user, "session": name if number % 10 else "long", "run": f"e-{number}", "shadow": False}
    who["agent"], append = AGENT if number % 5 else f"agent{number % 4}", control.keyring.writer.append
    for each in itertools.islice(decisions, _CALLS_IN_SESSION):
        about = {**who, "tool": each.tool}
        fields = {"app": AGENT, "roles": each.call.caller.user_roles, "attributes": {}, "args": each.args}
        fields |= {"outcome": each.outcome, "reason": each.reason, "role": each.role, "rule": each.rule}
        last = append(tx, "decision", about | fields | {"policy": policy.hash, "trace": None})
        if each.allowed:
            last = append(tx, "outcome", about | {"decision": last, "status": "ok", "ms": 1.5})
    state = Session(AGENT, user, name, AGENT, revision=1, updated=now, counts={"runs": 1})
    integrity.put_session(tx, SessionId(AGENT, user, name).key, 1, now, False, stored.dumps(state))
    limits = policy.plan(("role_0",), "pay").limits
    tally = budgets.Tally(tx, budgets.buckets(limits, user, AGENT, name, name, AGENT), now)
    tally.spend(limits, {"amount": 1 + number * 7919 % 9973})
    return int(last.rpartition(":")[2])


def _add_requests_and_bans(size, decisions, tx):
    now = time.time()
    for number, each in zip(range(size.requests), decisions, strict=False):
        who = {"user_id": f"user{number}", "roles": ["role_0"], "session_id": "held", "agent": AGENT}
        what = {"tool": each.tool, "args": each.args, "reason": each.reason, "rule": each.rule}
        when = {"created": now - number, "expires": now + 86_400, "expires_in": 86_400}
        held = ApprovalRequest(id=f"req_{number}", status="pending", approvers=(), **who, **what, **when)
        requests.add(tx, held, f"call {number}", "")
    for number in range(size.bans):
        bans.put(tx, Ban("user", f"left{number}", "Has left the company.", "dana", now - number, None))
