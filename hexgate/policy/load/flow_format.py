"""How the `flow` block is written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hexgate.policy.document import Mapping, Scalar
from hexgate.policy.engine.tree import Flow, Sink
from hexgate.policy.faults import Faults, quoted
from hexgate.policy.load import shapes as s
from hexgate.policy.load.rule_format import APPROVAL_FIELDS, ARGUMENT, check_tool_name, quorum_and_confirm
from hexgate.runtime import Outcome
from hexgate.runtime.decision import DEFAULT_APPROVAL_SECONDS

_TOOLS = s.ListOf(s.Text("a tool's name or a glob", located=True))
_ARGUMENTS = s.ListOf(ARGUMENT, empty=False)
_SINK = s.Record(
    "a sink",
    {
        "args": (_ARGUMENTS, "Arguments whose values need a trusted origin after an untrusted read."),
        "links": (_ARGUMENTS, "Arguments of free text, in which each link needs a trusted origin."),
        "known": (
            s.ListOf(s.Text("a value, a pattern or ctx.name"), empty=False),
            'Values that always pass: general, "*@example.com", or those in ctx.contacts.',
        ),
        "from": (
            s.MapOf(s.OneOrMore(ARGUMENT)),
            "For each tool, fields of its result that no third party can write, and that this sink accepts.",
        ),
        "keep_out": (
            s.ListOf(_TOOLS.item, empty=False),
            "Private tools. Once one has been read, all that this sink is given needs another origin.",
        ),
        "otherwise": (
            s.OneOf("outcome", Outcome.APPROVAL_REQUIRED, Outcome.DENY),
            "What happens to a call that fails. The default is approval_required.",
        ),
        **APPROVAL_FIELDS,
    },
)
FLOW = s.Record(
    "the flow block",
    {
        "untrusted": (_TOOLS, "Tools whose results third parties can write."),
        "trusted": (_TOOLS, "Tools whose results only you can write, whatever they are asked."),
        "sinks": (s.MapOf(s.OneOrMore(_SINK)), "A rule, or several, for each tool that acts or sends."),
    },
)


def build_flow(files: Sequence[s.Fields], faults: Faults) -> Flow | None:
    """The `flow` blocks of a policy's files, as one."""
    written = [file for file in files if "flow" in file]
    if not written:
        return None
    blocks = [file["flow"] for file in written]
    untrusted = _names([node for block in blocks for node in block.get("untrusted", ())], faults)
    trusted = [node for block in blocks for node in block.get("trusted", ())]
    for node in trusted:
        if node.text in untrusted:
            message = f"{quoted(node.text)} is both trusted and untrusted"
            faults.error(
                "contradiction", message, node.span, "to trust some of its fields, use a sink's `from`"
            )
    sinks = tuple(
        _sink(named, fields, faults)
        for block in blocks
        for named in block.get("sinks", ())
        for fields in named.value
    )
    flow = Flow(written[0].key("flow"), untrusted, _names(trusted, faults), sinks)
    _refuse_idle_block(flow, blocks, faults)
    return flow


def _refuse_idle_block(flow: Flow, blocks: Sequence[s.Fields], faults: Faults) -> None:
    listed = [block.node.entries["sinks"][1] for block in blocks if block.written("sinks")]
    if all(isinstance(node, Mapping) and not node.entries for node in listed):
        help = "name the tools that act or send, as in `sinks: {send_email: {args: [to]}}`"
        faults.error("no-effect", "`flow` restricts nothing without `sinks`", flow.span, help)
    elif not any(block.written("untrusted") for block in blocks) and any(
        sink.args or sink.links for sink in flow.sinks
    ):
        help = "list the tools whose results third parties can write, or write `untrusted: []`"
        faults.error("missing-key", "the flow block needs `untrusted`", flow.span, help)


def _names(nodes: Sequence[Scalar], faults: Faults) -> tuple[str, ...]:
    for node in nodes:
        check_tool_name(node.text, node.span, faults)
    return tuple(dict.fromkeys(node.text for node in nodes))


def _sink(named: s.Named, fields: s.Fields, faults: Faults) -> Sink:
    check_tool_name(named.name, named.span, faults)
    otherwise = fields.get("otherwise", Outcome.APPROVAL_REQUIRED)
    for key in APPROVAL_FIELDS:
        if otherwise is Outcome.DENY and key in fields:
            help = "set `otherwise: approval_required`, or remove this"
            faults.error("no-effect", f"`{key}` does nothing when the call is denied", fields.key(key), help)
    if "from" in fields and fields.written("keep_out") and not any(map(fields.written, ("args", "links"))):
        help = "add `args`, or remove this"
        faults.error("no-effect", "`from` does nothing for `keep_out`", fields.key("from"), help)
    sources: list[tuple[str, Any]] = []
    for source in fields.get("from", ()):
        check_tool_name(source.name, source.span, faults)
        sources += [(source.name, path) for path in source.value]
    narrowed = any(map(fields.written, ("args", "links", "keep_out")))
    return Sink(
        named.name,
        named.span if len(named.value) == 1 else fields.node.span,
        fields.get("args", () if narrowed else ((),)),
        fields.get("links", ()),
        fields.get("known", ()),
        tuple(sources),
        _names(fields.get("keep_out", ()), faults),
        otherwise,
        fields.get("approvers", ()),
        fields.get("expires_in", DEFAULT_APPROVAL_SECONDS),
        *quorum_and_confirm(fields, faults),
    )
