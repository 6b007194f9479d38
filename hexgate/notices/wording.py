"""What a notice says. The title has only Hexgate's own words, because mail puts it in a header."""

from __future__ import annotations

import json
import re
from datetime import UTC, datetime
from typing import NamedTuple

from hexgate.approvals import ApprovalRequest
from hexgate.approvals.requests import APPROVED, PENDING
from hexgate.audit.masking import Masker
from hexgate.runtime.text import visible

MAX_NAME = 100
MAX_TEXT = 500

# Apprise escapes markup, but some of its services, and most chat and mail programs, also look for mentions
# and links in plain text. Each match is one character that such a tag, entity, mention or link depends on.
_ACTIVE = re.compile(r"[<>`]|&(?=#?\w+;)|(?<=\])[(\[:]|(?<![^\W_])@|:(?=//)|(?<=www)\.", re.IGNORECASE)


class Notice(NamedTuple):
    title: str
    body: str


def of_request(request: ApprovalRequest) -> Notice:
    until = datetime.fromtimestamp(request.expires, UTC)
    lines = [
        *_call(request),
        f"Held because: {_as_text(request.reason, MAX_TEXT)}",
        f"Who may answer: {_as_text(request.who_answers, MAX_TEXT)}",
        f"Expires: {until:%Y-%m-%d %H:%M} UTC",
    ]
    return Notice(f"Request {request.id} needs approval", "\n".join(lines))


def of_answer(request: ApprovalRequest, person: str, reason: str | None) -> Notice:
    """`request` is as the answer left it."""
    verdicts = {APPROVED: "was approved", PENDING: "has an approval, and needs more"}
    lines = [*_call(request), f"Answered by: {_as_text(person)}"]
    if reason:
        lines.append(f"Reason: {_as_text(reason, MAX_TEXT)}")
    return Notice(f"Request {request.id} {verdicts.get(request.status, 'was denied')}", "\n".join(lines))


def _call(request: ApprovalRequest) -> list[str]:
    tenant = [f"Tenant: {_as_text(request.tenant)}"] if request.tenant else []
    return [
        f"Tool: {_as_text(request.tool)}",
        f"Arguments: {_shortened(json.dumps(request.args, ensure_ascii=False), MAX_TEXT)}",
        f"Asked by: {_as_text(request.user_id)}",
        *tenant,
        f"Agent: {_as_text(request.agent or '')}",
    ]


def _as_text(text: str, limit: int = MAX_NAME) -> str:
    return _shortened(Masker().text(text), limit)


def _shortened(masked: str, limit: int) -> str:
    """One line that no receiver takes for markup. Mask first, as half of a secret would not be recognised."""
    line = _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", visible(masked[:limit]))
    return (
        line if len(masked) <= limit else f"{line}... (shortened: read the whole request before you answer)"
    )
