"""Short ways to write two policies and compare them."""

import json

from hexgate import HexgateContext, PolicyEnforcer, parse_policy_set
from hexgate.analysis.diff import diff_policies


def compare(old, new, **options):
    return diff_policies(parse_policy_set(old), parse_policy_set(new), **options)


def allowing(constraint):
    """A policy whose role `op` may call `act` under one constraint, or one `file_scope`."""
    scoped = isinstance(constraint, dict)
    more = {"file_scope": {"arg": "p", **constraint}} if scoped else {"constraints": [constraint]}
    return json.dumps({"roles": {"op": {"tools": {"act": {"mode": "allow", **more}}}}})


def verdict(found):
    return " ".join(name for name in ("widened", "narrowed", "undecided") if getattr(found, name)) or "same"


def decided(policy, change):
    """What a user's own enforcer says to the example."""
    caller = HexgateContext(
        user_id="someone" if change.user_id is None else change.user_id,
        user_roles=change.roles,
        attributes=change.attributes,
    )
    with caller.sync_scope():
        enforcer = PolicyEnforcer(parse_policy_set(policy), agent_name=change.agent)
        return enforcer.decide(change.tool, change.args).outcome.value


def assert_replays(old, new, found):
    for change in (*found.widened, *found.narrowed):
        assert (decided(old, change), decided(new, change)) == (change.old, change.new)
