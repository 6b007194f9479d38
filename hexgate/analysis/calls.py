"""Calls that nobody made: a question about a policy, put as a run would put it."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from hexgate.policy import Plan, PolicySet
from hexgate.policy.facts import FACTS, LIMITS, TRUST
from hexgate.policy.faults import quoted, suggest
from hexgate.policy.tree import ADMISSION, AGENT_KEYS, SKILL_KEYS, is_reserved
from hexgate.policy.values import kind
from hexgate.runtime import FREE, Call, HexgateContext, UsageError
from hexgate.runtime.decision import Limit

SOMEONE = "someone"
# The file that decisions name when a runner is in shadow mode with no policy.
NO_POLICY = "<no policy>"
TRANSFER = "transfer_to_agent"
TRUSTED = "trusted"
_UNTRUSTED = "the agent is not trusted enough"
_CONTROL = (TRANSFER, "set_model_response", "finish_task")
_SKILL_TOOLS = dict(
    zip(("load_skill", "load_skill_resource", "run_skill_script"), SKILL_KEYS.values(), strict=True)
)
_WAYS = {prefix: way for way, prefix in (AGENT_KEYS | SKILL_KEYS).items()}


def make_call(
    policy: PolicySet,
    tool: str,
    args: Mapping[str, Any] | None = None,
    *,
    roles: Iterable[str] = (),
    user: str = SOMEONE,
    attributes: Mapping[str, Any] | None = None,
    agent: str | None = None,
    facts: Mapping[str, Any] | None = None,
) -> Call:
    """The call as the first of a fresh run: budgets unspent, trust bars met, and nothing untrusted read.

    `facts` changes that, by name: `run.tool_calls` or any other fact that expressions read, `used.calls`
    and `used.args.amount` for budgets, and `trusted`. Raises `UsageError` for one that does not exist.
    """
    caller = HexgateContext(user_id=user, user_roles=roles, attributes=attributes)
    route, args = routed(policy, tool, args or {}, agent)
    plan = policy.plan(caller.user_roles, tool, route)
    return Call(tool, args, caller, agent, route, _facts(plan, dict(facts or {})))


def routed(
    policy: PolicySet,
    tool: str,
    args: Mapping[str, Any],
    agent: str | None,
    root: str | None = None,
    recorded: str | None = None,
) -> tuple[str | None, Mapping[str, Any]]:
    """The rule that a run would ask for a tool of this name, and the arguments that it would show it.

    `recorded` is the route that the call took under another policy, which tells what kind of tool it is.
    """
    gates = policy.tree.gates
    if tool == ADMISSION:
        return (None if tool in gates else FREE), {"agent": agent, **args}
    key = recorded or _key(policy, tool, args)
    prefix, _, target = key.partition(":")
    prefix += ":"
    if prefix not in gates or (target == root and not is_named(policy, key)):
        return (FREE if tool in _CONTROL or is_reserved(tool) or recorded == FREE else None), args
    about = {"skill": target} if prefix in SKILL_KEYS.values() else {"agent": agent, "target": target}
    return (None if key == tool else key), {**about, "via": _WAYS[prefix], **args}


def is_named(policy: PolicySet, key: str) -> bool:
    return any(key in role.rules for role in policy.tree.roles.values())


def _key(policy: PolicySet, tool: str, args: Mapping[str, Any]) -> str:
    if is_reserved(tool):
        return tool
    if tool == TRANSFER:
        return f"{AGENT_KEYS['handoff']}{args.get('agent_name')}"
    if tool in _SKILL_TOOLS:
        return f"{_SKILL_TOOLS[tool]}{args.get('skill_name')}"
    key = AGENT_KEYS["tool"] + tool
    return key if policy.tree.gates and is_named(policy, key) else ""


def budget_name(limit: Limit) -> str:
    return "used.args." + ".".join(limit.argument) if limit.argument else "used.calls"


def _facts(plan: Plan, given: dict[str, Any]) -> dict[str, Any]:
    known = {f"{root}.{name}": value for root, fields in FACTS.items() for name, value in fields.items()}
    known = {TRUSTED: True, **{budget_name(limit): 0 for limit in plan.limits}, **known}
    for name, value in given.items():
        # A budget that this caller's rule lacks is no fault: the case may be there to show that.
        usual = 0 if name == "used.calls" or name.startswith("used.args.") else known.get(name)
        if usual is None and name not in known:
            raise UsageError(f"there is no fact {quoted(name)}; {suggest(name, known)}")
        if kind(usual) not in (None, "null", kind(value)):
            raise UsageError(f"the fact {quoted(name)} is a {kind(usual)}")
    stated = known | given
    facts: dict[str, Any] = {
        root: {name: stated[f"{root}.{name}"] for name in fields}
        for root, fields in FACTS.items()
        if any(name.startswith(f"{root}.") for name in given)
    }
    facts[LIMITS] = {limit: Decimal(str(stated[budget_name(limit)])) for limit in plan.limits}
    facts[TRUST] = dict.fromkeys(plan.bars, None if stated[TRUSTED] else _UNTRUSTED)
    return facts


def worst_facts(plan: Plan) -> dict[str, Any]:
    """Entries for `Call.facts` under which no trust bar of the plan is met."""
    return {TRUST: dict.fromkeys(plan.bars, _UNTRUSTED)} if plan.bars else {}


def read_value(text: str) -> Any:
    """A value as typed on a command line: JSON if it is JSON, and else the text itself."""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    return value


def as_words(call: Call) -> str:
    """The call as `hexgate explain` takes it, quoted for a shell."""
    words = [word for role in call.caller.user_roles for word in ("--role", role)]
    words += [word for pair in call.caller.attributes.items() for word in ("--attribute", _assignment(*pair))]
    return shlex.join([*words, call.tool, *(_assignment(*pair) for pair in call.args.items())])


def as_data(call: Call) -> dict[str, Any]:
    """The call under the keys of a test case."""
    attributes = json.loads(json.dumps(call.caller.attributes, default=dict))
    return {
        "roles": list(call.caller.user_roles),
        "attributes": attributes,
        "tool": call.tool,
        "args": call.args,
    }


def _assignment(name: str, value: Any) -> str:
    bare = isinstance(value, str) and value.isprintable() and read_value(value) == value
    return f"{name}={value if bare else json.dumps(value, default=dict)}"
