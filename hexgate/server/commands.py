"""What a person can ask for, read the same way from a form and from JSON."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import Any

import orjson
from fastapi import HTTPException

from hexgate.analysis.calls import SOMEONE, make_call
from hexgate.analysis.explain import Explanation
from hexgate.analysis.explain import explain as explain_call
from hexgate.approvals import ApprovalRequest
from hexgate.limits import Ban
from hexgate.policy import PolicySet
from hexgate.policy.load.shapes import parse_duration
from hexgate.runtime import UsageError
from hexgate.server.access import Holder
from hexgate.server.services import Services

MAX_TEXT = 1000
_KINDS = ("user", "agent", "tool")
Fields = Mapping[str, Any]


def answer(services: Services, person: Holder, request_id: str, verb: str, fields: Fields) -> ApprovalRequest:
    """The approver's name and roles are the token's, whatever `fields` says."""
    give = {"approve": services.control.approve, "deny": services.control.deny}.get(verb)
    if give is None:
        raise HTTPException(404, "an answer is approve or deny")
    request = services.request(request_id)
    approve = verb == "approve"
    if request.is_open(approve=approve) and (
        refusal := request.why_not(person.name, person.roles, approve=approve)
    ):
        raise HTTPException(403, refusal)
    if approve:
        give = partial(services.control.approve, allow_values=fields.get("allow_values", ()))
    return give(request_id, user=person.name, roles=person.roles, reason=_text(fields, "reason"))


def ban(services: Services, person: Holder, fields: Fields) -> Ban:
    lasts = _text(fields, "duration")
    seconds = parse_duration(lasts) if lasts else None
    if lasts and not seconds:
        raise UsageError("write a duration like 15m, 24h or 7d")
    return services.control.ban(
        **_subject(fields),
        reason=_text(fields, "reason"),
        duration=timedelta(seconds=seconds) if seconds else None,
        by=person.name,
    )


def lift(services: Services, person: Holder, fields: Fields) -> None:
    if not services.control.unban(**_subject(fields), by=person.name):
        raise HTTPException(404, "there is no such ban in force")


def policy_of(services: Services, agent: str) -> PolicySet:
    loaded = services.policies.load(agent)
    if loaded is None or loaded.policy is None:
        whose = "for this agent" if agent else "for all agents; name one, as in ?agent=devops_agent"
        raise HTTPException(404, f"the server has no policy that loads {whose}")
    return loaded.policy


def explain(services: Services, agent: str, fields: Fields) -> Explanation:
    """How the agent's policy would decide a call. Nothing runs, and nothing is recorded."""
    policy, tool, roles = policy_of(services, agent), _text(fields, "tool"), fields.get("roles", [])
    if not tool:
        raise UsageError("name the tool")
    if not isinstance(roles, list):
        raise UsageError("roles is a list of names")
    call = make_call(
        policy,
        tool.strip(),
        _object(fields, "args"),
        roles=roles,
        user=_text(fields, "user") or SOMEONE,
        attributes=_object(fields, "attributes"),
        agent=_text(fields, "agent") or agent or None,
        facts=_object(fields, "facts"),
        kind=_text(fields, "kind"),
    )
    return explain_call(policy, call)


def _object(fields: Fields, name: str) -> dict[str, Any]:
    value = fields.get(name, {})
    try:
        value = orjson.loads(value.strip() or "{}") if isinstance(value, str) else value
        # Writing has a lower limit on depth than reading, and it is the one that pages can show.
        orjson.dumps(value)
    except (ValueError, TypeError) as error:
        raise UsageError(f"{name} is not usable JSON: {error}") from None
    if not isinstance(value, dict):
        raise UsageError(f'{name} is a JSON object, such as {{"env": "prod"}}')
    return value


def _subject(fields: Fields) -> dict[str, Any]:
    kind = _text(fields, "kind")
    if kind not in _KINDS:
        raise UsageError("kind is user, agent or tool")
    return {kind: _text(fields, "name")}


def _text(fields: Fields, name: str) -> str | None:
    value = fields.get(name)
    if value is not None and not (isinstance(value, str) and len(value) <= MAX_TEXT):
        raise UsageError(f"{name} is text of up to {MAX_TEXT} characters")
    return value or None
