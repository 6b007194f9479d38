"""Values that converting a call's arguments generates, such as a key or a time from a `default_factory`.

They differ each time, so the same call would never fit its own request. A call that has a request therefore takes
them from there, and the function gets what the approver saw. Nothing is allowed here: the call is then judged
as any other, and must match its grant exactly.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from hexgate.approvals import ApprovalError, binding, requests
from hexgate.gate.action import Action, Arguments
from hexgate.gate.prepare import routed, translated
from hexgate.gate.resume import Claim
from hexgate.gate.state import RunState
from hexgate.runtime.plain import copied, plain

Path = tuple[str | int, ...]
_EMPTY_FACTORIES = (list, dict, set, tuple, frozenset, str)


class Filled(dict[str, Any]):
    """Arguments as they were sent, to which only generated values have been added."""


async def as_requested(
    state: RunState, action: Action, arguments: Arguments, claim: Claim
) -> tuple[Mapping[str, Any], Arguments]:
    """What was sent, with the generated values of this call's request if it has one, and its translation."""
    info, caller, key = state.info, state.info.caller, state.info.keyring.writer.key
    _, call, plan = routed(state, action, arguments)
    places = list(_generated(action.sent, arguments.typed, (), ())) if claim.grant or plan.may_ask else []
    if not places:
        return action.sent, arguments
    read = partial(requests.of_session, user=caller.user_id, session=caller.session_id, now=time.time())
    for request, row in await info.store.submit(read, write=False):
        if (request.agent, request.tool) != (call.agent, call.tool) or claim.grant not in (None, request.id):
            continue
        try:
            # A denied request has dropped its secrets, and still shows every other value.
            shown = requests.replay(row, key)["args"] if request.masked and row.replay else request.args
            sent = _filled(action.sent, places, arguments.judged, shown)
        except (ApprovalError, LookupError, TypeError):
            # Its secrets cannot be read here, or its arguments have another shape.
            continue
        again, unreadable = translated(action, sent)
        if unreadable:
            continue
        canonical = binding.canonical(routed(state, action, again)[1], info.app, action.sent)
        # A guard may still rewrite a resumed call, so only the commit can tell whether that one fits.
        if claim.grant or binding.fingerprint(canonical, key if request.masked else None) == row.fingerprint:
            return sent, again
    return action.sent, arguments


def _filled(
    sent: Mapping[str, Any], places: list[tuple[Path, Path]], judged: object, shown: object
) -> dict[str, Any]:
    filled = Filled(copied(dict(sent)))
    for sent_at, judged_at in places:
        if (value := _at(shown, judged_at)) != _at(judged, judged_at):
            _at(filled, sent_at[:-1])[sent_at[-1]] = value
    return filled


def _at(value: Any, path: Path) -> Any:
    for step in path:
        value = value[step]
    return value


def _generated(sent: Any, typed: Any, sent_at: Path, judged_at: Path) -> Iterator[tuple[Path, Path]]:
    """For each generated value, where it would be sent and where it is judged. An alias makes the two differ."""
    if getattr(type(typed), "__pydantic_root_model__", False):
        typed = typed.root
    if type(sent) is list and isinstance(typed, list | tuple):
        for index, (one, other) in enumerate(zip(sent, typed, strict=False)):
            if type(one) in (dict, list):
                yield from _generated(one, other, (*sent_at, index), (*judged_at, index))
    elif type(sent) is dict:
        for name, keys, value, is_fixed in _fields(typed):
            key = next((key for key in keys if key in sent), None)
            if key is not None:
                yield from _generated(sent[key], value, (*sent_at, key), (*judged_at, name))
            elif not is_fixed:
                yield (*sent_at, keys[0]), (*judged_at, name)


def _fields(typed: Any) -> Iterator[tuple[str, list[str], Any, bool]]:
    """Each field's name, the keys that can set it, its value, and whether that is a default which never varies."""
    if isinstance(typed, Mapping):
        for key, value in typed.items():
            name = str(plain(key))
            yield name, [name], value, False
        return
    fields = getattr(type(typed), "__pydantic_fields__", None)
    if fields is None and dataclasses.is_dataclass(typed):
        fields = {each.name: each for each in dataclasses.fields(typed)}
    for name, field in (fields or {}).items():
        value, alias = getattr(typed, name, None), getattr(field, "validation_alias", None)
        keys = [each for each in getattr(alias, "choices", [alias]) if isinstance(each, str)]
        is_empty = field.default_factory in _EMPTY_FACTORIES and not value
        yield name, [*keys, name], value, is_empty or value is field.default
