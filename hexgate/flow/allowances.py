"""Values that a sink held, and that an approver may allow for the rest of the session.

A request offers each such value with its marks. A mark is a keyed hash of the session, the tool, the sink's rule
and the value, so it is void anywhere else. What was allowed is kept in the request, and ends if that is revoked.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Sequence
from functools import cached_property

from hexgate.approvals import requests
from hexgate.flow.ledger import Kind, Ledger
from hexgate.flow.vouching import Value
from hexgate.policy.engine.tree import Sink
from hexgate.runtime import Call
from hexgate.store import Transaction

# Only a link that every client reads the same way has a site, so it has no user name, backslash or second link.
_LINK = re.compile(r"(https?://[A-Za-z0-9.-]+(?::[0-9]+)?)(?:[/?#](?!/|.*//)[A-Za-z0-9._~%/?#=&+-]*)?")


class Allowances:
    """For one call. `offered` has the marks of each value that its request would offer."""

    def __init__(self, ledger: Ledger, tx: Transaction, call: Call, show: Callable[[str], str]) -> None:
        self._ledger, self._tx, self._call, self._show = ledger, tx, call, show
        self.offered: dict[str, list[str]] = {}

    @cached_property
    def call_mark(self) -> str:
        call = self._call
        return self._hash(json.dumps((call.agent, call.tool, call.args), sort_keys=True, default=repr))

    def still_held(self, values: Sequence[Value], sink: Sink, *, by_site: bool, most: int) -> list[Value]:
        """The first `most` of `values` that nobody has allowed. Each is offered, unless it cannot be shown whole."""
        held: list[Value] = []
        for value in values:
            if len(held) == most:
                break
            choices = self._choices(value.text, sink, by_site) if value.text else []
            if any(mark in self._allowed for _, _, mark in choices):
                continue
            held.append(value)
            for name, text, mark in choices:
                if self._show(text) == text:
                    self.offered.setdefault(name, []).append(mark)
        return held

    def _choices(self, text: str, sink: Sink, by_site: bool) -> list[tuple[str, str, str]]:
        """Each way to allow a value: its name, the part of the call that the name reveals, and its mark."""
        checks = (sink.tool, sink.args, sink.links, sink.keep_out)
        rule = (self._call.tool, checks, sink.otherwise, sorted(sink.approvers), sink.quorum, sink.confirm)
        choices = [(text, text, self._hash(json.dumps((rule, "value", text))))]
        if by_site and (link := _LINK.fullmatch(text)):
            site = link[1].lower()
            choices.append((f"{site}/*", link[1], self._hash(json.dumps((rule, "site", site)))))
        return choices

    @cached_property
    def _allowed(self) -> set[str]:
        return {
            mark
            for request in requests.allowing(self._tx, self._call.caller, time.time())
            # The approved call itself must spend its grant, or a resume would run it a second time.
            if not (request.status == requests.APPROVED and request.call_mark == self.call_mark)
            for value in request.allowed_values
            for mark in request.held_values[value]
        }

    def _hash(self, text: str) -> str:
        return self._ledger.hash((Kind.ALLOWED, (text,)))
