"""What a reader's client could turn into a link. A doubtful case counts as one."""

import html
import re
import unicodedata
from collections.abc import Iterator

_CANDIDATE = re.compile(r"[^\s<>\"`\[\]()]+")
_HOST = re.compile(
    r"[^\W_]\.[^\W\d_]{2}|\d\.\d{1,3}\.\d{1,3}\.\d|//.|(?i:\b(?:https?|mailto|data|javascript)):."
)
_EMAIL = re.compile(r"[\w.%+'-]++@[\w.-]++")
# None of these is a top-level domain, as `zip`, `md` and `py` are.
_FILE = re.compile(r"(?i)[\w-]++\.(?:docx?|xlsx?|pptx?|pdf|txt|csv|json|ya?ml|png|jpe?g|gif|html?|log)")


def links(text: str) -> Iterator[str]:
    for match in _CANDIDATE.finditer(text):
        word = match[0].lstrip("'*").rstrip("'*.,;:!?")
        if word.isalnum():
            continue
        seen = _as_read(word)
        if _HOST.search(seen) and not _EMAIL.fullmatch(seen) and not _FILE.fullmatch(seen):
            yield word


def _as_read(word: str) -> str:
    """Renderers undo escapes. Browsers drop invisible characters from a host, and take others for dots."""
    folded = unicodedata.normalize("NFKC", html.unescape(word)).replace("\\", "").replace("\u3002", ".")
    return (
        folded
        if folded.isascii()
        else "".join(each for each in folded if unicodedata.category(each) not in ("Cf", "Mn"))
    )
