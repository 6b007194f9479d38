"""Which rule a policy is asked for an action. The runner and every command get the answer here."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from hexgate.policy.engine.policy_set import PolicySet
from hexgate.policy.engine.tree import ADMISSION, AGENT_KEYS, ALIASES, MODEL, SKILL_KEYS
from hexgate.runtime.call import FREE, Kind, Subject

HANDOFF, AS_TOOL = AGENT_KEYS
# What a rule under `agents` reads beside the call's own arguments.
REACH_ARGUMENTS = ("agent", "target", "via")


class Route(NamedTuple):
    """`Call.tool` and `Call.route`."""

    tool: str
    route: str | None


def route(policy: PolicySet, subject: Subject, root: str | None = None) -> Route:
    """The rule to ask about `subject`, in a run of the agent called `root`."""
    tool, target = subject.tool, subject.target
    match subject.kind:
        case Kind.TOOL:
            return Route(tool, _alias_route(policy, subject) if subject.aliases else None)
        case Kind.CONTROL:
            return Route(tool, FREE)
        case Kind.ADMISSION | Kind.MODEL:
            key = ADMISSION if subject.kind is Kind.ADMISSION else MODEL
            return Route(key, None if key in policy.tree.gates else FREE)
        case Kind.STEP:
            # The application chose this agent, so only a rule with its exact name has a say.
            keys = [AGENT_KEYS[via] + target for via in ([subject.via] if subject.via else AGENT_KEYS)]
            named = next(filter(policy.names, keys), None)
            return Route(named, None) if named else Route(keys[0], FREE)
    prefix = (AGENT_KEYS if subject.kind is Kind.AGENT else SKILL_KEYS)[subject.via]
    key, switched_on = prefix + target, prefix in policy.tree.gates
    # The root is under `admission`, so going back to it needs a rule only in a policy that names it.
    needs_rule = switched_on and (subject.kind is Kind.SKILL or target != root or policy.names(key))
    if not tool:
        return Route(key, None if needs_rule else FREE)
    # A `forbid` or a flow rule can name a key while its block is off.
    if needs_rule or (not switched_on and policy.plan((), key, FREE).ruled):
        return Route(tool, key)
    return Route(tool, FREE if subject.via == HANDOFF else None)


def shown_arguments(
    subject: Subject, found: Route, args: Mapping[str, Any], agent: str | None
) -> Mapping[str, Any]:
    """The arguments that the rule reads. Under a reserved key they also say what is reached, and how.

    An argument of the same name wins, because it is what the agent will receive.
    """
    if subject.kind in (Kind.TOOL, Kind.CONTROL) or (subject.tool and not found.route):
        return args
    if subject.kind in (Kind.ADMISSION, Kind.MODEL):
        return {"agent": agent, **args}
    if subject.kind is Kind.SKILL:
        return {"skill": subject.target, "via": subject.via, **args}
    via = subject.via or (AS_TOOL if found.tool.startswith(AGENT_KEYS[AS_TOOL]) else HANDOFF)
    return {"agent": agent, "target": subject.target, "via": via, **args}


def _alias_route(policy: PolicySet, subject: Subject) -> str | None:
    """What restricts a tool under another name restricts it too, unless both names have rules of their own."""
    own_rule = policy.names(subject.tool)
    aliases = [
        alias
        for alias in subject.aliases
        if policy.forbids_for(alias) or (not own_rule and policy.names(alias))
    ]
    return ALIASES + ",".join(aliases) if aliases else None
