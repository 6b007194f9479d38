"""Calls that nobody made: a question about a policy, put as a run would put it."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from hexgate.policy import Plan, PolicySet
from hexgate.policy.engine.facts import FACTS, LIMITS, LOOKUP, NOW, TRUST
from hexgate.policy.engine.flow_rules import FINDINGS, FLOW, fits
from hexgate.policy.engine.times import seconds_of
from hexgate.policy.engine.tree import Sink
from hexgate.policy.engine.values import MISSING, kind
from hexgate.policy.faults import quoted, suggest
from hexgate.policy.names import named_call
from hexgate.runtime import Call, HexgateContext, UsageError
from hexgate.runtime.decision import Limit
from hexgate.runtime.tenants import tenant_field

SOMEONE = "someone"
# The file that decisions name when a runner is in shadow mode with no policy.
NO_POLICY = "<no policy>"
TRUSTED = "trusted"
_UNTRUSTED = "the agent is not trusted enough"
UNTRUSTED_ARGUMENTS, PRIVATE_READS = "flow.untrusted", "flow.private"
_FRESH_RUN = {f"{root}.{name}": value for root, fields in FACTS.items() for name, value in fields.items()}
_FRESH_RUN |= {TRUSTED: True, UNTRUSTED_ARGUMENTS: [], PRIVATE_READS: []}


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
    kind: str | None = None,
    tenant: str | None = None,
) -> Call:
    """The call as the first of a fresh run: budgets unspent, trust bars met, and nothing untrusted read.

    `facts` changes that, by name: `run.tool_calls` or any other fact that expressions read, `used.calls`
    and `used.args.amount` for budgets, `trusted`, `flow.untrusted` for the arguments that came from a third
    party, and `flow.private` for the tools whose data they hold. `lookup.order` or `lookup.order.total` gives
    a lookup's result, which is otherwise unknown, and `now` an ISO 8601 time. Raises `UsageError` for any other.

    `kind` says what the name stands for, where the name alone does not: `tool`, `control` or `agent_tool`.
    """
    caller = HexgateContext(user_id=user, user_roles=roles, attributes=attributes, tenant=tenant)
    call = named_call(policy, tool, args or {}, caller, agent, kind)
    plan = policy.plan(caller.user_roles, call.tool, call.route)
    given = dict(facts or {})
    looked_up = {name: given.pop(name) for name in list(given) if name.startswith(f"{LOOKUP}.")}
    for name in {path.split(".")[1] for path in looked_up} - policy.tree.lookups.keys():
        raise UsageError(f"there is no lookup {quoted(name)}; {suggest(name, policy.tree.lookups)}")
    found: dict[str, Any] = {LOOKUP: lookup_results(looked_up)}
    if NOW in given and found.setdefault(NOW, seconds_of(given.pop(NOW))) is None:
        raise UsageError("the fact `now` is a time with a zone, such as 2027-01-31T09:00:00Z")
    return call._replace(facts={**call.facts, **_facts(plan, given), **found})


def lookup_results(values: Mapping[str, Any]) -> dict[str, Any]:
    """Each lookup's result, put together from the values at paths such as `lookup.order.total`."""
    results: dict[str, Any] = {}
    for path in sorted(values):
        *outer, last = path.split(".")[1:]
        holder = results
        for name in outer:
            holder[name] = dict(holder[name]) if isinstance(holder.get(name), dict) else {}
            holder = holder[name]
        holder[last] = values[path]
    return {name: MISSING if result is None else result for name, result in results.items()}


def budget_name(limit: Limit) -> str:
    return "used.args." + ".".join(limit.argument) if limit.argument else "used.calls"


def _facts(plan: Plan, given: dict[str, Any]) -> dict[str, Any]:
    known = _FRESH_RUN | {budget_name(limit): 0 for limit in plan.limits}
    for name, value in given.items():
        # A budget that this caller's rule lacks is no fault: the case may be there to show that.
        usual = 0 if name == "used.calls" or name.startswith("used.args.") else known.get(name)
        if usual is None:
            raise UsageError(f"there is no fact {quoted(name)}; {suggest(name, known)}")
        if (wanted := kind(usual) or "number") != kind(value):
            raise UsageError(f"the fact {quoted(name)} is a {wanted}")
    stated = known | given
    roots = FACTS.keys() & {name.partition(".")[0] for name in given}
    facts: dict[str, Any] = {root: {name: stated[f"{root}.{name}"] for name in FACTS[root]} for root in roots}
    facts[LIMITS] = {limit: Decimal(str(stated[budget_name(limit)])) for limit in plan.limits}
    facts[TRUST] = dict.fromkeys(plan.bars, None if stated[TRUSTED] else _UNTRUSTED)
    found = ((at, reason) for at, sink in enumerate(plan.sinks) for reason in _objections(sink, stated))
    facts[FLOW] = {FINDINGS: [{"sink": at, "reason": reason} for at, reason in found]}
    return facts


def _objections(sink: Sink, stated: Mapping[str, Any]) -> Iterator[str]:
    for name in map(str, stated[UNTRUSTED_ARGUMENTS]):
        fields = tuple(name.removeprefix("args.").split("."))
        if any(path[: len(fields)] == fields[: len(path)] for path in sink.args + sink.links):
            yield f"{quoted(name)} came from an untrusted source"
    for tool in map(str, stated[PRIVATE_READS]):
        if any(fits(pattern, tool) for pattern in sink.keep_out):
            yield f"it holds data from {quoted(tool)}"


def worst_facts(plan: Plan) -> Iterator[tuple[str, Any]]:
    """Entries for `Call.facts`: one under which no trust bar is met, and one under which every sink objects."""
    if plan.bars:
        yield TRUST, dict.fromkeys(plan.bars, _UNTRUSTED)
    if plan.sinks:
        yield FLOW, {FINDINGS: [{"sink": at, "reason": ""} for at in range(len(plan.sinks))]}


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
    words += ["--tenant", call.caller.tenant] if call.caller.tenant else []
    return shlex.join([*words, call.tool, *(_assignment(*pair) for pair in call.args.items())])


def as_data(call: Call) -> dict[str, Any]:
    """The call under the keys of a test case."""
    attributes = json.loads(json.dumps(call.caller.attributes, default=dict))
    return {
        "roles": list(call.caller.user_roles),
        "attributes": attributes,
        **tenant_field(call.caller.tenant),
        "tool": call.tool,
        "args": call.args,
    }


def _assignment(name: str, value: Any) -> str:
    bare = isinstance(value, str) and value.isprintable() and read_value(value) == value
    return f"{name}={value if bare else json.dumps(value, default=dict)}"
