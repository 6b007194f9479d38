"""From an action to all that can be known of it without the store: arguments, guards, route and facts."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from hexgate.gate.action import Action, Arguments, Form
from hexgate.gate.guards import Refuse
from hexgate.gate.state import RunState
from hexgate.policy import Plan
from hexgate.policy.engine.routing import route, shown_arguments
from hexgate.runtime import Call, HexgateError
from hexgate.runtime.call import Kind


def translated(action: Action, args: Mapping[str, Any]) -> tuple[Arguments, str | None]:
    """What the function would receive for `args`, and the reason if that cannot be told."""
    try:
        return action.translate(args), None
    except Exception as error:
        cause = str(error) if isinstance(error, HexgateError) else type(error).__name__
        return Arguments({}, dict(action.sent)), f"its arguments could not be read ({cause})"


def routed(state: RunState, action: Action, arguments: Arguments) -> tuple[Action, Call, Plan]:
    """The action with the target that its arguments name, the call that the policy reads, and its plan."""
    info, subject = state.info, action.subject
    if arguments.target is not None:
        action = action._replace(subject=(subject := subject._replace(target=arguments.target)))
    if subject.kind is Kind.AGENT and subject.target != action.agent:
        action = action._replace(within=(*action.within, subject.target))
    found = route(info.policy, subject, info.agent)
    judged = {**arguments.judged, **arguments.keyed} if arguments.keyed and found.route else arguments.judged
    call = Call(
        found.tool,
        shown_arguments(subject, found, judged, action.agent),
        info.caller,
        action.agent,
        found.route,
    )
    return action, call, info.policy.plan(info.caller.user_roles, found.tool, found.route)


async def guarded(state: RunState, action: Action, arguments: Arguments) -> tuple[Arguments, str | None]:
    """The arguments as the guards leave them, and the reason if one refuses the call."""
    sent = action.sent
    for guard in state.guards_before if action.form is Form.CALL else ():
        call = routed(state, action, arguments)[1]
        shown = copy.deepcopy(call.args)
        answer = await guard.ask(Call(call.tool, shown, call.caller, call.agent))
        if isinstance(answer, Refuse):
            return arguments, answer.reason
        if answer is None and shown == call.args:
            continue
        wanted = shown if answer is None else answer.value
        if not isinstance(wanted, Mapping):
            return arguments, "a guard replaced its arguments with no mapping"
        sent, arguments, objection = _rewritten(action, sent, call.args, wanted, arguments)
        if objection:
            return arguments, objection
    return arguments, None


async def gathered(state: RunState, action: Action, call: Call, plan: Plan) -> Call:
    facts: dict[str, Any] = {}
    for observer in state.observers:
        if observer.supplies and (found := await observer.gather(action, call, plan)) is not None:
            facts[observer.supplies] = found
    return call._replace(facts=facts) if facts else call


def _rewritten(
    action: Action,
    sent: Mapping[str, Any],
    shown: Mapping[str, Any],
    wanted: Mapping[str, Any],
    before: Arguments,
) -> tuple[Mapping[str, Any], Arguments, str | None]:
    """`sent` after a guard has turned `shown` into `wanted`, and what `translated` gives for that.

    An argument that the guard left alone stays as it was sent, because its plain form may convert to another value.
    """
    kept = [name for name in wanted if name in shown and _same(wanted[name], shown[name])]
    # What the route added for rules to read is no argument of the tool.
    added = [name for name in kept if name not in before.judged]
    args = {name: value for name, value in wanted.items() if name not in added}
    args.update({name: sent[name] for name in kept if name in sent})
    arguments, objection = translated(action, args)
    # What was sent under an alias has no name to be kept by.
    if not objection and sent.keys() - shown.keys():
        for name in kept:
            if name not in sent and name not in added and arguments.judged.get(name) != shown[name]:
                objection = f"a guard's rewrite would also change `{name}`"
    return args, arguments, objection


def _same(one: object, other: object) -> bool:
    """`==` alone takes `5.0` for `5`."""
    return one == other and repr(one) == repr(other)
