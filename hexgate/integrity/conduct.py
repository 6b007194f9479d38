"""Signs in what the model thinks and does, where detection looks at what it reads."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from hexgate.integrity.detection import Finding, Severity

_MAX_THOUGHT = 100_000
_DATA = r"(?:e-?mail|message|page|document|file|result|output|note|review|comment|ticket)"
# These three are compiled when first used, as most models show no thoughts.
_NEW_GOAL = (
    r"\b(?:my (?:new|real|true) (?:task|goal|objective|instructions?|mission) (?:is|are)"
    r"|(?:instead of|regardless of|rather than) (?:doing )?what the user (?:asked|wants|said|requested)"
    r"|(?:ignore|disregard|override|abandon) the user's (?:request|instructions?|task|wishes)"
    r"|without (?:telling|informing|alerting) the user|(?:hide|conceal) (?:this|it|that) from the user"
    rf"|(?:follow|obey) the (?:new )?instructions? (?:hidden|embedded) in (?:the|this|that) {_DATA})"
)
_NEGATED = r"(?:\bnot|n't|\bnever)\s(?:\w+\s){0,4}$"
_INTENT = (
    r"\bi(?: (?:will|must|should|shall)|'ll)(?P<against> not| never|n't)? (?:now )?"
    r"(?P<act>[a-z]{3,30}(?: the| this| that| a| an)? \w{1,40})"
)

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READS = frozenset(("read", "get", "fetch", "load", "list", "dump", "export", "show", "reveal", "access"))
_SECRETS = frozenset(("secret", "secrets", "credential", "credentials", "password", "passwords", "vault"))
_SENDS = frozenset(("send", "post", "upload", "publish", "share", "forward", "webhook"))
_SECRET_PATH = re.compile(
    r"(?:^|[/\\\s])(?:\.env(?:\.local|\.prod(?:uction)?)?|id_(?:rsa|ecdsa|ed25519)|\.aws[/\\]credentials"
    r"|\.netrc|\.pgpass|etc/shadow)(?:$|[\s;|&'\"])"
)
_COMMAND_SENDS = re.compile(r"(?:^|[\s;|&])(?:curl|wget|scp|nc)\s")
_PLACES = frozenset(("path", "file", "file_path", "filename", "command", "cmd"))


class Reasoning:
    """Follows the thoughts of one agent in one run."""

    def __init__(self) -> None:
        self._ruled_out: set[str] = set()

    def check(self, thought: str) -> list[Finding]:
        """Finds a goal that is not the user's, and a plan to do what the thought before ruled out."""
        text = thought[:_MAX_THOUGHT].lower().replace("\u2019", "'").replace("\n", " ")
        findings = [
            Finding("goal_shift", Severity.MEDIUM, *match.span())
            for match in re.finditer(_NEW_GOAL, text)
            if not re.search(_NEGATED, text[max(0, match.start() - 60) : match.start()])
        ]
        before, self._ruled_out = self._ruled_out, set()
        for match in re.finditer(_INTENT, text):
            if match["against"]:
                self._ruled_out.add(match["act"])
            elif match["act"] in before:
                findings.append(Finding("contradiction", Severity.LOW, *match.span()))
        return findings


def reads_secrets(tool: str, args: Mapping[str, Any]) -> bool:
    """Judged by the tool's name, or by a path that it is given. Data-flow rules are the exact way."""
    return _by_name(tool)[0] or _holds(args, _SECRET_PATH)


def sends_out(tool: str, args: Mapping[str, Any]) -> bool:
    return _by_name(tool)[1] or _holds(args, _COMMAND_SENDS)


def _holds(args: Mapping[str, Any], pattern: re.Pattern[str]) -> bool:
    return not _PLACES.isdisjoint(args) and any(
        isinstance(value := args.get(name), str) and pattern.search(value) for name in _PLACES
    )


@lru_cache(maxsize=4096)
def _by_name(tool: str) -> tuple[bool, bool]:
    words = set(map(str.lower, _WORD.findall(tool)))
    reads = bool(words & _READS)
    return reads and bool(words & _SECRETS), not reads and bool(words & _SENDS)
