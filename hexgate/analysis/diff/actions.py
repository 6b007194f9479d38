"""Everything that an agent can attempt, and how a run puts each attempt to a policy."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from hexgate.analysis.diff.names import Unlisted
from hexgate.policy.patterns import is_glob
from hexgate.policy.tree import ADMISSION, AGENT_KEYS, SKILL_KEYS, Policy, is_reserved
from hexgate.runtime import FREE

CONTROL_TOOLS = ("transfer_to_agent", "set_model_response", "finish_task")
AGENT_TOOL = AGENT_KEYS["tool"]
# The tool through which ADK takes each gated step. An agent that is used as a tool goes by its own name.
_CARRIERS = {
    AGENT_KEYS["handoff"]: "transfer_to_agent",
    SKILL_KEYS["instructions"]: "load_skill",
    SKILL_KEYS["resource"]: "load_skill_resource",
    SKILL_KEYS["script"]: "run_skill_script",
}


class Action(NamedTuple):
    """An attempt on a tool or a reserved key.

    With `carried`, the key is reached through its ADK tool, whose own rule must hold too. With `control`,
    the tool is one of ADK's own, which need no rule.
    """

    subject: str | Unlisted
    carried: bool = False
    control: bool = False

    @property
    def name(self) -> str:
        return self.subject if isinstance(self.subject, str) else self.subject.sample

    def asked(self, policy: Policy, name: str) -> tuple[str, str | None]:
        """`Call.tool` and `Call.route` under `policy`, when the subject is called `name`."""
        if not is_reserved(name):
            return name, FREE if self.control else None
        gate = gate_of(name)
        if not self.carried:
            return name, None if gate in policy.gates else FREE
        tool = name.removeprefix(gate) if gate == AGENT_TOOL else _CARRIERS[gate]
        if gate in policy.gates:
            return tool, name
        return tool, None if gate == AGENT_TOOL else FREE


def gate_of(key: str) -> str:
    return key if key == ADMISSION else key[: key.index(":") + 1]


def patterns_in(old: Policy, new: Policy) -> tuple[list[str], frozenset[str]]:
    """The globs and the exact names by which either policy, or ADK, singles out a tool or key."""
    written = {ADMISSION, *(f"{gate}*" for gate in (AGENT_TOOL, *_CARRIERS))}
    for policy in (old, new):
        written.update(*(role.rules for role in policy.roles.values()))
        written.update(*(forbid.tools for forbid in policy.forbids))
    if AGENT_TOOL in old.gates | new.gates:
        written |= {AGENT_TOOL + name for name in written if not is_reserved(name)}
    globs = set(filter(is_glob, written))
    return sorted(globs), frozenset(written - globs)


def actions_on(subjects: Iterable[str | Unlisted], old: Policy, new: Policy) -> list[Action]:
    """Each way to attempt each subject, and ADK's control tools."""
    actions = [Action(name, control=True) for name in CONTROL_TOOLS]
    for action in map(Action, subjects):
        if not is_reserved(action.name) or action.name == ADMISSION:
            actions.append(action)
            continue
        gate = gate_of(action.name)
        if (gate in old.gates) == (gate in new.gates):
            actions.append(action)
        # With no gate, an agent is reached by a control tool or a plain one, which are here already.
        if gate in old.gates | new.gates or gate in SKILL_KEYS.values():
            actions.append(action._replace(carried=True))
    return actions
