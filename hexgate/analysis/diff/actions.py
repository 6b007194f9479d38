"""Everything that an agent can attempt, and how a run puts each attempt to a policy."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from hexgate.analysis.diff.names import Group, Unlisted
from hexgate.policy import PolicySet
from hexgate.policy.engine.patterns import is_glob
from hexgate.policy.engine.routing import route
from hexgate.policy.engine.tree import ADMISSION, AGENT_KEYS, MODEL, Policy, is_reserved
from hexgate.policy.names import AGENT_TOOL, CARRIERS, CONTROL_TOOLS, keyed_subject, prefix_of
from hexgate.runtime.call import Kind, Subject


class Action(NamedTuple):
    """An attempt on a tool or a reserved key.

    With `carried`, the key is reached through its ADK tool, whose own rule must hold too. With `control`,
    the tool is one of ADK's own, which need no rule. With `started`, the key is that of the root agent or
    of a workflow's step, which needs a rule only in a policy that names it.
    """

    subject: str | Unlisted
    carried: bool = False
    control: bool = False
    started: bool = False

    @property
    def name(self) -> str:
        return self.subject if isinstance(self.subject, str) else self.subject.sample

    @property
    def by_own_name(self) -> bool:
        """Whether the carrier is named after the agent that it leads to."""
        return self.name.startswith(AGENT_TOOL)

    def asked(self, policy: PolicySet, name: str) -> tuple[str, str | None]:
        """`Call.tool` and `Call.route` under `policy`, when the subject is called `name`."""
        if not is_reserved(name):
            return route(policy, Subject(Kind.CONTROL if self.control else Kind.TOOL, name))
        subject = keyed_subject(name, _carrier(name) if self.carried else "")
        return route(policy, subject._replace(kind=Kind.STEP) if self.started else subject)


def patterns_in(old: Policy, new: Policy) -> tuple[list[Group], frozenset[str]]:
    """The globs and the exact names by which either policy, or ADK, singles out a tool or key."""
    ruled = {ADMISSION, MODEL, *(f"{gate}*" for gate in (AGENT_TOOL, *CARRIERS))}
    ruled.update(*(role.rules for policy in (old, new) for role in policy.roles.values()))
    # Globs that stand in just the same places have the same effect.
    places: dict[str, tuple[object, ...]] = {name: (name,) for name in ruled}
    for forbid in (*old.forbids, *new.forbids):
        for name in forbid.tools:
            places[name] = (*places.get(name, (is_reserved(name),)), forbid)
    if AGENT_TOOL in old.gates | new.gates:
        for name in [name for name in places if not is_reserved(name)]:
            places[AGENT_TOOL + name] = (*places.get(AGENT_TOOL + name, ()), AGENT_TOOL, *places[name])
    groups: dict[tuple[object, ...], list[str]] = {}
    for glob in sorted(filter(is_glob, places)):
        groups.setdefault(places[glob], []).append(glob)
    return list(map(tuple, groups.values())), frozenset(name for name in places if not is_glob(name))


def actions_on(subjects: Iterable[str | Unlisted], old: PolicySet, new: PolicySet) -> list[Action]:
    """Each way to attempt each subject, and ADK's control tools."""
    actions = [Action(name, control=True) for name in CONTROL_TOOLS]
    for action in map(Action, subjects):
        if not is_reserved(action.name) or action.name in (ADMISSION, MODEL):
            actions.append(action)
            continue
        gate = prefix_of(action.name)
        # An agent's key is asked even with its gate off, so that `forbid` can name it.
        if gate in AGENT_KEYS.values() or gate in old.tree.gates & new.tree.gates:
            actions.append(action)
        # Where no key is asked, the carrier is a control tool or a plain one, which are here already.
        skill = gate not in AGENT_KEYS.values() and (_asks(old, action.name) or _asks(new, action.name))
        if skill or gate in old.tree.gates | new.tree.gates:
            actions.append(action._replace(carried=True))
        if gate in AGENT_KEYS.values() and (old.names(action.name) or new.names(action.name)):
            actions.append(action._replace(started=True))
    return actions


def _carrier(key: str) -> str:
    prefix = prefix_of(key)
    return key.removeprefix(prefix) if prefix == AGENT_TOOL else CARRIERS[prefix]


def _asks(policy: PolicySet, key: str) -> bool:
    return route(policy, keyed_subject(key, _carrier(key))).route == key
