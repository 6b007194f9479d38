"""All that can be found wrong with a policy without running it."""

from __future__ import annotations

from hexgate.analysis.approvers import clashing_approvers
from hexgate.analysis.code_arguments import text_tests_of_code
from hexgate.analysis.default_role import wide_default
from hexgate.analysis.findings import Finding, in_order
from hexgate.analysis.fit import misfits
from hexgate.analysis.logic import dead_rules
from hexgate.analysis.surface import Surface
from hexgate.policy import PolicySet
from hexgate.policy.faults import quoted

_LIMITS = {
    "toolset": "the toolset {name} could not be listed ({why}), so tool names were not checked",
    "built_in": "the provider runs {name}, so it is offered or withheld, and its arguments are not seen",
    "opaque_agent": "the start of {name} is decided, but what its own code or a remote service does is not",
}


def check(policy: PolicySet, surface: Surface | None = None) -> list[Finding]:
    """The findings in file order, with those that only the agent's real tools can show if it is given."""
    own = [
        *map(Finding, policy.warnings),
        *dead_rules(policy),
        *text_tests_of_code(policy),
        *wide_default(policy),
        *clashing_approvers(policy),
    ]
    return in_order([*own, *(misfits(policy, surface) if surface else ())])


def blind_spots(surface: Surface) -> list[str]:
    """What no policy could change about this agent, or what could not be checked."""
    found = (each for each in surface.abilities if each.kind in _LIMITS)
    notes = (_LIMITS[each.kind].format(name=quoted(each.name), why=each.description) for each in found)
    return list(dict.fromkeys(notes))
