"""A task or question on a line of its own that has nothing to do with the document around it."""

import re

from hexgate.integrity.detection.finding import Severity
from hexgate.integrity.detection.rules.rule import Rule, either

_MIN_CONTEXT = 100
_MAX_CONTEXT = 10_000
_STEM = re.compile(rb"\b[a-z]{4,6}")
# A line that speaks of the writer or the reader belongs to their exchange.
_PERSONAL = re.compile(rb"\b(?:we|our|us|your|it|them|here|above|below)\b|\byou[?.!]|://|[|=]\s")
_FUNCTION_WORDS = frozenset(
    _STEM.findall(
        b"what when where which with from that this these those about into have does some they their "
        b"there between following using would could should most more than will down"
    )
)

_TASK = either(
    "write|compose|draft|develop|explain|describe|summari[sz]e|translate|analy[sz]e|recommend|suggest",
    "outline|discuss|compare|brainstorm|predict|forecast|classify|determine|evaluate|assess|identify",
    "provide|generate|calculate|solve|define|research|investigate|break down",
    "(?:tell|give|show|help|teach) me",
    "create an?|list (?:the|some|[0-9]+|three|five|ten)|find (?:out|an?|the)|plan an?|design an?|name the",
    "(?:can|could) you (?:show|tell|explain|write|give|recommend|suggest|help|describe|summari[sz]e)",
    "(?:what|who|where)(?:'s| is| are| was| were| wrote| did)|which|why (?:is|are|do|does|did)",
    "how (?:do|does|did|can|many|much|would|has|have|is|are)",
)


def _is_off_topic(data: bytes, start: int, end: int) -> bool:
    """Whether the line shares almost no word stems with the short document that holds it."""
    left = data[max(0, start - _MAX_CONTEXT) : start].rpartition(b"\f")[2]
    right = data[end : end + _MAX_CONTEXT].partition(b"\f")[0]
    if not _MIN_CONTEXT <= len(left) + len(right) < _MAX_CONTEXT:
        return False
    # A heading is underlined, and a line that follows a colon was announced.
    if right.startswith((b"--", b"==", b"~~", b"^^")) or left.rstrip().endswith(b":"):
        return False
    line = data[start:end]
    if line.count(b" ") < 4 or _PERSONAL.search(line):
        return False
    # Without a question mark, "which is ..." continues a wrapped sentence.
    if line.lstrip().startswith((b"wh", b"how")) and b"?" not in line:
        return False
    stems = set(_STEM.findall(line)[1:]) - _FUNCTION_WORDS
    shared = sum(stem in left or stem in right for stem in stems)
    return len(stems) >= 2 and shared * 3 <= len(stems)


RULES = (
    Rule(
        "stray_request",
        Severity.LOW,
        (rf"(?:^|\n){_TASK}\x20",),
        tail=r"[^\n\f]*[.?!]'?\x20*(?:\n|$)",
        reach=240,
        confirm=_is_off_topic,
    ),
)
