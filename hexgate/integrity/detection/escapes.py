"""Undo `\\u0069`, `\\x69`, `%69` and `&#105;` in place, and map positions back."""

import re
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate

_NAMED = {"lt": "<", "gt": ">", "amp": "&", "quot": '"', "apos": "'", "nbsp": " ", "shy": "", "zwnj": ""}

# Each branch opens with a literal, which lets the engine skip ahead to the next one.
_ESCAPES = re.compile(
    r"(\\u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4}){0,15}"
    r"|\\x[0-9a-fA-F]{2}|\\U000[0-9a-fA-F]{5}"
    r"|%[0-9a-fA-F]{2}(?:%[0-9a-fA-F]{2}){0,143}"
    rf"|&(?:#[0-9]{{1,6}}|#[xX][0-9a-fA-F]{{1,5}}|{'|'.join(_NAMED)});)"
)


@lru_cache(maxsize=1024)
def _decode(escape: str) -> str:
    if escape[0] == "%":
        return bytes.fromhex(escape.replace("%", "")).decode(errors="replace")
    if escape[1] == "u":
        return bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be", errors="replace")
    if escape[0] == "\\":
        return chr(int(escape[2:], 16))
    if escape[1] != "#":
        return _NAMED[escape[1:-1]]
    return chr(int(escape[3:-1], 16) if escape[2] in "xX" else int(escape[2:-1]))


def has_escapes(text: str) -> bool:
    """Whether `Unescaped` would change the text."""
    return _ESCAPES.search(text) is not None


class Unescaped:
    """A text with its escapes decoded."""

    def __init__(self, text: str) -> None:
        # Even pieces are literal text and odd pieces are escapes.
        self._before = _ESCAPES.split(text)
        self._after = self._before.copy()
        self._after[1::2] = map(_decode, self._before[1::2])
        self._offsets: tuple[list[int], list[int]] | None = None
        self.text = "".join(self._after)

    def source(self, start: int, end: int) -> tuple[int, int]:
        """The span of the original behind `text[start:end]`, widened to whole runs of escapes."""
        if self._offsets is None:
            self._offsets = [0, *accumulate(map(len, self._before))], [0, *accumulate(map(len, self._after))]
        before, after = self._offsets
        first, last = bisect_right(after, start) - 1, bisect_right(after, end - 1) - 1
        return (
            before[first] if first % 2 else before[first] + start - after[first],
            before[last + 1] if last % 2 else before[last] + end - after[last],
        )
