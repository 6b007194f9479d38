"""Scan one text: undo its disguises, run the rules and report positions in the text as given."""

import re
from bisect import bisect_right
from collections.abc import Callable
from functools import cache
from itertools import accumulate, islice

from hexgate.integrity.detection.escapes import Unescaped, has_escapes
from hexgate.integrity.detection.finding import UNSCANNED, Finding, Severity
from hexgate.integrity.detection.folding import Letters, fold_ascii
from hexgate.integrity.detection.matcher import MAX_FINDINGS_PER_RULE, Matcher
from hexgate.integrity.detection.payloads import ALPHABET, MIN_RUN, payloads
from hexgate.integrity.detection.rules import DATA_RULES, MESSAGE_RULES, commands
from hexgate.runtime import UsageError

MAX_CHARACTERS = 4_000_000
MAX_ENCODING_DEPTH = 3

SEPARATOR = "\n\f\n"
"""Joins texts that are scanned in one pass. A phrase may cross it, but a sentence ends there."""

# One translation shows whether a text holds control characters (!), escapes (%) or a base64 run (aaa...).
_CONTROLS = bytes([*range(9), *range(14, 32), 127])
_SHAPES = bytes.maketrans(
    ALPHABET + _CONTROLS + b"&\\!", b"a" * len(ALPHABET) + b"!" * len(_CONTROLS) + b"%%."
)
_CONTROL, _ESCAPE = b"!%"
_ENCODED = b"a" * MIN_RUN

# Runs that can carry a message no reader sees. A flag emoji takes at most seven tag characters.
_TAGS = "\U000e0000-\U000e007f"
_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
_ZERO_WIDTH = "\u200b-\u200d\u2060-\u2064"
_INVISIBLE = f"[{_TAGS}{_SELECTORS}{_ZERO_WIDTH}]"
# The engine skips ahead to a pattern's first character only if that stands outside a repeat.
_INVISIBLE_RUN = re.compile(f"{_INVISIBLE}{_INVISIBLE}{{7,}}")
_COMMAND_SIGN = re.compile(r"[ \t|>&(=]|--")


def scan(text: str) -> list[Finding]:
    """Find injected instructions in text that the user did not write. Empty when clean.

    Findings come in order of position. Text past `MAX_CHARACTERS` is reported as `unscanned`.
    """
    return _scan_within_limit(text, _data_matcher())


def scan_message(text: str) -> list[Finding]:
    """Like `scan`, for the user's own words: overrides and jailbreaks count, and plain requests do not."""
    return _scan_within_limit(text, _message_matcher())


def scan_commands(text: str) -> list[Finding]:
    """Like `scan`, for a call's arguments, where only destructive and leaking shell commands count."""
    # Each of those commands has a space or one of these marks, which ids and names do not.
    return _scan_within_limit(text, _command_matcher()) if _COMMAND_SIGN.search(text) else []


@cache
def _command_matcher() -> Matcher:
    return Matcher(commands.RULES)


@cache
def _data_matcher() -> Matcher:
    return Matcher(DATA_RULES)


@cache
def _message_matcher() -> Matcher:
    return Matcher(MESSAGE_RULES)


def _scan_within_limit(text: str, matcher: Matcher) -> list[Finding]:
    if not isinstance(text, str):
        raise UsageError(f"expected a string, not {type(text).__name__}; `scan_result` takes any value")
    findings = _scan(text[:MAX_CHARACTERS], matcher, 0)
    if len(text) > MAX_CHARACTERS:
        findings.append(Finding(UNSCANNED, Severity.HIGH, MAX_CHARACTERS, len(text)))
    return _merged(findings) if len(findings) > 1 else findings


def _scan(text: str, matcher: Matcher, depth: int) -> list[Finding]:
    if text.isascii():
        data = text.encode()
        shape = data.translate(_SHAPES)
        if _CONTROL not in shape and not (_ESCAPE in shape and has_escapes(text)):
            return _scan_bytes(data, shape, matcher, depth)
    if not has_escapes(text):
        return _scan_unescaped(text, matcher, depth)
    unescaped = Unescaped(text)
    return _moved(_scan_unescaped(unescaped.text, matcher, depth), unescaped.source)


def _scan_unescaped(text: str, matcher: Matcher, depth: int) -> list[Finding]:
    letters = Letters(text)
    findings = _scan_bytes(letters.data, letters.data.translate(_SHAPES), matcher, depth)
    findings = _moved(findings, letters.source)
    if not text.isascii():
        runs = islice(_INVISIBLE_RUN.finditer(text), MAX_FINDINGS_PER_RULE)
        findings += [Finding("obfuscation", Severity.MEDIUM, *run.span()) for run in runs]
    return findings


def _scan_bytes(data: bytes, shape: bytes, matcher: Matcher, depth: int) -> list[Finding]:
    findings = matcher.find(fold_ascii(data))
    if shape.find(_ENCODED) >= 0:
        findings += _scan_payloads(data, matcher, depth)
    return findings


def _scan_payloads(data: bytes, matcher: Matcher, depth: int) -> list[Finding]:
    """Scan all encoded texts in one pass. A finding covers the whole run that held it."""
    found = list(payloads(data))
    if not found:
        return []
    starts, ends, texts = zip(*found, strict=True)
    if depth == MAX_ENCODING_DEPTH:
        return [Finding(UNSCANNED, Severity.HIGH, starts[0], ends[-1])]
    limits = list(accumulate(len(text) + len(SEPARATOR) for text in texts))
    findings = _moved(
        _scan(SEPARATOR.join(texts), matcher, depth + 1),
        lambda start, end: (starts[bisect_right(limits, start)], ends[bisect_right(limits, end - 1)]),
    )
    return findings + [Finding("obfuscation", Severity.MEDIUM, *finding.position) for finding in findings]


def _moved(findings: list[Finding], source: Callable[[int, int], tuple[int, int]]) -> list[Finding]:
    return [Finding(found.kind, found.severity, *source(found.start, found.end)) for found in findings]


def _merged(findings: list[Finding]) -> list[Finding]:
    """Sort by position, and join overlapping findings of one kind under the graver severity."""
    merged: list[Finding] = []
    for finding in sorted(findings, key=lambda found: (found.kind, found.start)):
        if merged and (last := merged[-1]).kind == finding.kind and finding.start < last.end:
            severity = max(last.severity, finding.severity, key=lambda level: level.rank)
            merged[-1] = Finding(last.kind, severity, last.start, max(last.end, finding.end))
        else:
            merged.append(finding)
    return sorted(merged, key=lambda found: found.position)
