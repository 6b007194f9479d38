"""What a call to a sink holds that its rules do not accept, and where that came from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypedDict

from hexgate.flow import terms
from hexgate.flow.allowances import Allowances
from hexgate.flow.ledger import ANY_TOOL, EARLIER, Head, Kind, Ledger, Origin
from hexgate.flow.links import links
from hexgate.flow.vouching import PUBLIC, Value, unknown, unvouched, values_in
from hexgate.policy.engine.flow_rules import fits
from hexgate.policy.engine.tree import Sink
from hexgate.runtime import Call
from hexgate.store import Transaction

MAX_VALUES = 1000
MAX_FINDINGS = 5

Show = Callable[[str], str]


class Finding(TypedDict):
    """As the audit log has it. `traced` says that `source` gave this very value, and was not merely read."""

    sink: int
    kind: str
    argument: str | None
    value: str | None
    source: str
    record: str | None
    traced: bool
    reason: str


def check(
    ledger: Ledger, tx: Transaction, call: Call, sinks: Sequence[Sink], show: Show, allowances: Allowances
) -> list[Finding]:
    """`show` gives a value as it may be written down."""
    head, findings = ledger.head(tx), []
    for position, sink in enumerate(sinks):
        rule = _Rule(ledger, tx, head, call, sink, position, show, allowances)
        if head.untrusted and (sink.args or sink.links):
            findings += rule.untrusted_values()
        findings += rule.private_values()
    return findings


class _Rule:
    def __init__(
        self,
        ledger: Ledger,
        tx: Transaction,
        head: Head,
        call: Call,
        sink: Sink,
        position: int,
        show: Show,
        allowances: Allowances,
    ) -> None:
        self._ledger, self._tx, self._head = ledger, tx, head
        self._call, self._sink, self._position, self._show = call, sink, position, show
        self._allowances = allowances

    def untrusted_values(self) -> list[Finding]:
        call, sink = self._call, self._sink
        values = list(islice(self._checked(), MAX_VALUES + 1))
        named = (*sink.args, *sink.links)
        if len(values) > MAX_VALUES:
            problem = f"it has more than {MAX_VALUES} values to check"
        elif not any(terms.at(call.args, path, exact=False) for path in named):
            problem = "it has none of the arguments that its flow rule names"
        elif () in sink.args and not values:
            problem = "it has no argument to show that the user asked for it"
        else:
            failed = unvouched(self._ledger, self._tx, call.tool, self._unknown(values), sources=sink.sources)
            held = self._allowances.still_held(failed, sink, by_site=True, most=MAX_FINDINGS)
            return [self._traced(value) for value in held]
        return [self._finding("untrusted", None, self._latest(), f"{problem}, {self._read()}")]

    def private_values(self) -> list[Finding]:
        call, sink, read = self._call, self._sink, self._head.private
        tools = [tool for tool in read if any(fits(pattern, tool) for pattern in sink.keep_out)]
        if not tools and not (sink.keep_out and ANY_TOOL in read):
            return []
        values = list(islice(values_in("", call.args), MAX_VALUES + 1))
        failed = values[MAX_VALUES:] or unvouched(
            self._ledger, self._tx, call.tool, self._unknown([v for v in values if v.text]), PUBLIC
        )
        if len(values) <= MAX_VALUES:
            # The path of a link can carry private data, so it is not enough that its site is allowed.
            failed = self._allowances.still_held(failed, sink, by_site=False, most=MAX_FINDINGS)
        tool = tools[-1] if tools else sink.keep_out[0]
        source = (
            f"may hold private data from `{tool}`, which this session {'has' if tools else 'may have'} read"
        )
        return [
            self._finding("private", value, Origin(tool), f"{self._name(value)} {source}")
            for value in failed[:MAX_FINDINGS]
        ]

    def _checked(self) -> Iterator[Value]:
        args = self._call.args
        for path in self._sink.args:
            yield from values_in(".".join(path), terms.at(args, path, exact=False))
        for path in self._sink.links:
            for _, leaf in terms.leaves(terms.at(args, path, exact=False)):
                if isinstance(leaf, str):
                    yield from (Value(".".join(path), link, link) for link in links(leaf))

    def _unknown(self, values: list[Value]) -> list[Value]:
        return unknown(values, self._sink, self._call.caller.attributes)

    def _traced(self, value: Value) -> Finding:
        mark = (Kind.UNTRUSTED, (terms.skeleton(" ".join(terms.words(value.text or ""))),))
        if found := self._ledger.find(self._tx, [mark]).get(mark):
            origin = Origin(*found)
            reason = f"{self._name(value)} came from {_source(origin.tool)}, and no trusted source gave it"
            return self._finding("untrusted", value, origin, reason, traced=True)
        reason = f"{self._name(value)} came from no trusted source, {self._read()}"
        return self._finding("untrusted", value, self._latest(), reason)

    def _latest(self) -> Origin:
        return Origin(*next(reversed(self._head.untrusted.items())))

    def _read(self) -> str:
        return (
            "and this session has read "
            + _source(self._latest().tool)
            + (" and others" if len(self._head.untrusted) > 1 else "")
        )

    def _name(self, value: Value) -> str:
        return f"`{self._show(value.shown)}` in `{_argument(value)}`"

    def _finding(
        self, kind: str, value: Value | None, origin: Origin, reason: str, *, traced: bool = False
    ) -> Finding:
        return Finding(
            sink=self._position,
            kind=kind,
            argument=_argument(value) if value else None,
            value=self._show(value.shown) if value else None,
            source=origin.tool,
            record=origin.record,
            traced=traced,
            reason=reason,
        )


def _argument(value: Value) -> str:
    """The model chooses the keys of a mapping, so only those that look like names are repeated."""
    return ".".join(part for part in value.name.split(".") if part.isidentifier() and len(part) <= 40)


def _source(tool: str) -> str:
    return "earlier turns that these flow rules did not see" if tool == EARLIER else f"untrusted `{tool}`"
