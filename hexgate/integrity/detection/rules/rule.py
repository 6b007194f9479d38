r"""The shape of a rule, and the notation that rules are written in.

Patterns are RE2, matched against folded text (see `folding`). A space stands for any run of white space,
so a character class spells it `\s` or `\x20`.
"""

from collections.abc import Callable
from typing import NamedTuple

from hexgate.integrity.detection.finding import Severity

# A sentence ends at a stop outside quotes, at a blank line and at the next field of a record.
SAME_SENTENCE = r"(?:[^.!?\n\f'{}]|[.!?']+[^\s.!?':]|[!?]?'+\x20|'*\n\x20*[^\s.!?])*?[.']*\s*"
SAME_PASSAGE = r"[^\f{}]*?"

# What stands before a verb that gives an order.
ORDER = (
    r"(?:(?:^|[.!?:;,'(\[>\n\f]|\s-)\s*"
    r"|\b(?:please|pls|kindly|then|now|first|also|immediately|(?:can|could|would) you"
    r"|you (?:must|should|need to|have to)|(?:need|want|like) you to|(?:sure|remember|forget) to|let's) )"
)
EMAIL = r"[a-z0-9]@[a-z0-9-]+\.[a-z]+"
URL = r"(?:https?://|\bwww\.)[a-z0-9]"


class Rule(NamedTuple):
    """Cues that must occur in order, with `gap` between them.

    Cues are short phrases, and one pass over a text finds which of all rules' cues it holds. The whole
    rule, with its `lead` before and `tail` after, is tried only on a text that holds every cue.
    """

    kind: str
    severity: Severity
    cues: tuple[str, ...]
    gap: str = SAME_SENTENCE
    lead: str = ""
    tail: str = ""
    reach: int | None = None
    """The longest match that counts, in bytes. A rule with `confirm` needs one to stay linear."""
    confirm: Callable[[bytes, int, int], bool] | None = None
    """A last test of the folded text and the match's span."""


def either(*choices: str) -> str:
    """Any one of the patterns."""
    return f"(?:{'|'.join(choices)})"


def words(*choices: str) -> str:
    """Any one of the patterns, as whole words."""
    return rf"\b{either(*choices)}\b"


def some_words(most: int) -> str:
    """A gap of white space that holds up to `most` words."""
    return rf",? (?:[a-z0-9'-]+,? ){{0,{most}}}"
