"""Differences in flow rules. These bind every role alike, so they are compared rule by rule."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hexgate.analysis.diff.names import unlisted_names
from hexgate.analysis.diff.report import Change, Diff, Undecided
from hexgate.policy.engine.flow_rules import UNTRUSTED_UNLESS_NAMED, fits, label_of, sinks_for
from hexgate.policy.engine.patterns import is_glob
from hexgate.policy.engine.tree import ADMISSION, AGENT_KEYS, MODEL, SKILL_KEYS, STRICTNESS, Flow, Sink
from hexgate.policy.faults import Span
from hexgate.runtime import Outcome
from hexgate.runtime.decision import duration, who_answers

_RESERVED = tuple(f"{prefix}*" for prefix in (*AGENT_KEYS.values(), *SKILL_KEYS.values()))


class _Duty(NamedTuple):
    """One thing that a sink checks. `key` is `args` or `links`, with a path, or `keep_out`, with a tool."""

    sink: Sink
    key: str
    subject: tuple[str, ...]

    def __str__(self) -> str:
        name = f"`{'.'.join(self.subject)}`" if self.subject else "every argument"
        return {"args": name, "links": f"links in {name}", "keep_out": f"private data from {name}"}[self.key]

    def includes(self, other: _Duty) -> bool:
        return self.key == other.key and other.subject[: len(self.subject)] == self.subject


def flow_changes(old: Flow | None, new: Flow | None) -> Diff:
    flows = [flow for flow in (old, new) if flow]
    sinks = [sink for flow in flows for sink in flow.sinks]
    labelled = [name for flow in flows for name in (*flow.untrusted, *flow.trusted)]
    sources, all_sources = _samples([*labelled, *UNTRUSTED_UNLESS_NAMED] if old and new else [])
    private, all_private = _samples(name for sink in sinks for name in sink.keep_out)
    tools, all_tools = _samples(sink.tool for sink in sinks)
    widened: list[Change] = []
    narrowed: list[Change] = []
    if old and new:
        for tool in sources:
            before, after = label_of(old, tool), label_of(new, tool)
            if before is not after:
                was, now = before.name.lower(), after.name.lower()
                change = _change(tool, was, now, f"its results were {was}, and are now {now}", new.span)
                (widened if after.value > before.value else narrowed).append(change)
    for tool in tools:
        before_duties, after_duties = _duties(old, tool, private), _duties(new, tool, private)
        widened += _unmet(tool, before_duties, after_duties, forward=True)
        narrowed += _unmet(tool, after_duties, before_duties, forward=False)
    complete = all_sources and all_private and all_tools
    doubts = (
        () if complete else (Undecided(reason="the globs in `flow` overlap in too many ways to try each"),)
    )
    return Diff(tuple(widened), tuple(narrowed), doubts)


def _samples(patterns: Iterable[str]) -> tuple[list[str], bool]:
    """A name from each class that `patterns` can tell apart, and whether that is every class."""
    names = set(patterns)
    globs = sorted(filter(is_glob, names))
    listed = frozenset(names.difference(globs))
    if not globs:
        return sorted(listed), True
    classes, complete = unlisted_names([*zip(globs), (*_RESERVED, ADMISSION, MODEL)], listed)
    return [*sorted(listed), *(each.sample for each in classes)], complete


def _duties(flow: Flow | None, tool: str, private: Sequence[str]) -> list[_Duty]:
    duties = []
    for sink in sinks_for(flow, [tool]) if flow else ():
        duties += [_Duty(sink, "args", path) for path in sink.args]
        duties += [_Duty(sink, "links", path) for path in sink.links]
        kept_out = (name for name in private if any(fits(pattern, name) for pattern in sink.keep_out))
        duties += [_Duty(sink, "keep_out", (name,)) for name in kept_out]
    return duties


def _unmet(tool: str, duties: list[_Duty], others: list[_Duty], *, forward: bool) -> Iterator[Change]:
    """A change for each of `duties` that none of `others` does as strictly. `forward` if those are the new ones."""
    for duty in duties:
        rivals = [other for other in others if other.includes(duty)]
        gaps = [_looser(duty, rival.sink) for rival in rivals]
        if not all(gaps):
            continue
        strict, loose = duty.sink.otherwise, rivals[0].sink.otherwise if rivals else Outcome.ALLOW
        if forward:
            reason = f"now {gaps[0]}" if rivals else "is dropped"
            place = rivals[0].sink.span if rivals else None
            yield _change(tool, strict, loose, f"the check on {duty} {reason}", place)
        else:
            reason = f"no longer {gaps[0]}" if rivals else "is new"
            yield _change(tool, loose, strict, f"the check on {duty} {reason}", duty.sink.span)


def _looser(duty: _Duty, other: Sink) -> str | None:
    """One way in which `other` lets through more than the duty's own sink, if there is any."""
    own = duty.sink
    if known := [entry for entry in other.known if entry not in own.known]:
        return f"accepts `{known[0]}`"
    if duty.key != "keep_out" and (fields := [each for each in other.sources if each not in own.sources]):
        return f"accepts `{'.'.join(fields[0][1])}` from `{fields[0][0]}`"
    if STRICTNESS[other.otherwise] < STRICTNESS[own.otherwise]:
        return "gives way to an approval"
    if other.otherwise is Outcome.DENY:
        return None
    other_roles = own.approvers and not (other.approvers and set(other.approvers) <= set(own.approvers))
    if other_roles or other.quorum < own.quorum or other.confirm < own.confirm:
        return f"takes approval from {who_answers(other.approvers, other.quorum, other.confirm)}"
    return f"has grants that last {duration(other.expires_in)}" if other.expires_in > own.expires_in else None


def _change(tool: str, old: str, new: str, reason: str, span: Span | None) -> Change:
    file, line = (span.file, span.line) if span else (None, None)
    return Change(kind="flow", tool=tool, old=str(old), new=str(new), reason=reason, file=file, line=line)
