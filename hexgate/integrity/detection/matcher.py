"""Run a set of rules over folded text in linear time."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

import re2

from hexgate.integrity.detection.finding import UNSCANNED, Finding, Severity
from hexgate.integrity.detection.folding import fold_letters
from hexgate.integrity.detection.rules.rule import Rule

MAX_FINDINGS_PER_RULE = 8
"""The cap is per rule, so a flood of mild findings cannot crowd out a grave one."""

_CUE_AUTOMATON_BYTES = 32 << 20
_RULE_AUTOMATON_BYTES = 4 << 20
_WINDOW = 4096
_PUNCTUATION = b" \n\f.!?:;,'"


def _options(memory: int) -> Any:
    options = re2.Options()
    # Matching bytes rather than code points keeps the automata small.
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = memory
    options.never_capture = True
    options.log_errors = False
    return options


def _expand(pattern: str) -> bytes:
    return (pattern if pattern.isascii() else fold_letters(pattern)).replace(" ", r"\s+").encode()


class Matcher:
    """Finds every cue in one pass, then tries only the rules whose cues are all present. Thread-safe."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        # RE2 reports a failed search as no match. The empty cue always matches, which tells them apart.
        cues = ["", *dict.fromkeys(cue for rule in rules for cue in rule.cues)]
        self._cues = re2.Set.SearchSet(_options(_CUE_AUTOMATON_BYTES))
        for cue in cues:
            self._cues.Add(_expand(cue))
        self._cues.Compile()
        self._needs = [(rule, frozenset(map(cues.index, rule.cues))) for rule in rules]
        self._candidates = lru_cache(maxsize=4096)(self._select)

    def find(self, data: bytes) -> list[Finding]:
        """The findings in folded text, with positions in that text."""
        present = self._cues.Match(data)
        if present is None:
            return [Finding(UNSCANNED, Severity.HIGH, 0, len(data))]
        if len(present) == 1:
            return []
        return [
            Finding(rule.kind, rule.severity, start, end)
            for rule in self._candidates(frozenset(present))
            for start, end in _spans(rule, data)
        ]

    def _select(self, present: frozenset[int]) -> list[Rule]:
        return [rule for rule, needs in self._needs if needs <= present]


@cache
def _compiled(rule: Rule) -> Any:
    body = rule.gap.join(f"(?:{cue})" for cue in rule.cues)
    return re2.compile(_expand(rule.lead + body + rule.tail), _options(_RULE_AUTOMATON_BYTES))


def _spans(rule: Rule, data: bytes) -> Iterator[tuple[int, int]]:
    search = _compiled(rule).search
    at = found = 0
    reach = rule.reach or len(data)
    while found < MAX_FINDINGS_PER_RULE:
        # Rejected matches do not count towards the cap, so the search behind each one must be bounded.
        limit = at + _WINDOW + reach
        if (match := search(data, at, limit)) is None:
            if limit >= len(data):
                return
            at += _WINDOW
            continue
        start, end = match.span()
        if end - start > reach:
            at = end - reach
            continue
        # The last byte may be the line break that opens the next match.
        at = max(end - 1, start + 1)
        if rule.confirm is None or rule.confirm(data, start, end):
            found += 1
            matched = data[start:end]
            yield end - len(matched.lstrip(_PUNCTUATION)), start + len(matched.rstrip())
