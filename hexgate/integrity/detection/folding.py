"""Reduce text to the form that rules are written against, and map positions back.

Folded text is lower-case UTF-8 with no accents, look-alikes or invisible characters. Every quote is `'`,
Markdown emphasis and backslashes are spaces, and an escaped line break is a real one.
"""

# ruff: noqa: RUF001

import unicodedata
from bisect import bisect_left, bisect_right
from functools import cached_property
from itertools import accumulate

_BLOCK = 256
_FEW_KINDS = 48
_PLAIN = bytes([*b"\t\n\v\f\r", *range(32, 127)])
_REMEMBERED_CHARACTERS = 1 << 16

# Letters that Unicode does not decompose to the Latin letter that they resemble.
_LOOK_ALIKES = {
    "a": "аαɑᴀ",
    "b": "вβʙ",
    "c": "сϲᴄ",
    "d": "ԁᴅđ",
    "e": "еёεᴇє",
    "f": "ꜰ",
    "g": "ɡɢց",
    "h": "нһʜհ",
    "i": "іιıɪɩӏї",
    "j": "јϳᴊ",
    "k": "кκᴋ",
    "l": "ʟł",
    "m": "мᴍΜ",
    "n": "ηɴոΝп",
    "o": "оοσᴏօø",
    "p": "рρᴘ",
    "q": "ԛ",
    "r": "ʀг",
    "s": "ѕꜱ",
    "t": "тτᴛ",
    "u": "υᴜսμ",
    "v": "νѵᴠ",
    "w": "ԝωᴡ",
    "x": "хχ",
    "y": "уүγʏΥ",
    "z": "ᴢΖ",
    "'": "‘’‚“”„«»",
    "-": "‐‑‒–—−",
    "\n": "\x85\u2028\u2029",
    " ": "\u2800",
    "": "\u115f\u1160\u3164\uffa0",
}
_LATIN = {char: latin for latin, chars in _LOOK_ALIKES.items() for char in chars} | {"Η": "h"}
_ASCII = bytes.maketrans(b'"\t\r\v*`\\', b"'      ").lower()


def _fold_character(char: str) -> str:
    if "\U000e0020" <= char <= "\U000e007e":
        return chr(ord(char) - 0xE0000)
    if (latin := _LATIN.get(char, _LATIN.get(char.lower()))) is not None:
        return latin
    if char in "\t\n\v\f\r":
        return char
    if unicodedata.category(char) in ("Cc", "Cf", "Cs", "Mn", "Me"):
        return ""
    parts = unicodedata.normalize("NFKD", char).casefold()
    plain = "".join(_LATIN.get(part, part) for part in parts if not unicodedata.combining(part))
    return plain if plain.isascii() else char.lower()


class _Characters(dict[int, str]):
    """A `str.translate` table that is filled as characters are met, so importing costs nothing."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        # ASCII letters keep their case for base64.
        folded = char if " " <= char <= "~" else _fold_character(char)
        if len(self) >= _REMEMBERED_CHARACTERS:
            self.clear()
        self[code] = folded
        return folded


_CHARACTERS = _Characters()


def fold_letters(text: str) -> str:
    """Replace look-alikes and drop invisible characters, leaving printable ASCII as it is."""
    # Translating costs a lookup for each character, and most text has only a few kinds that change.
    kinds = set(text.encode(errors="surrogatepass").translate(None, _PLAIN).decode(errors="surrogatepass"))
    if len(kinds) > _FEW_KINDS:
        return text.translate(_CHARACTERS)
    folds = {char: folded for char in kinds if (folded := _CHARACTERS[ord(char)]) != char}
    for char, folded in folds.items():
        text = text.replace(char, folded)
    return text


def fold_ascii(data: bytes) -> bytes:
    """Finish folding. The length never changes."""
    if b"\\" in data:
        data = data.replace(b"\\n", b" \n").replace(b"\\r", b"  ").replace(b"\\t", b"  ")
    return data.translate(_ASCII)


class Letters:
    """`fold_letters(text)` as bytes, with the way back to positions in `text`."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.data = fold_letters(text).encode()

    @cached_property
    def _starts(self) -> list[int]:
        blocks = (self._text[at : at + _BLOCK] for at in range(0, len(self._text), _BLOCK))
        return [0, *accumulate(len(fold_letters(block).encode()) for block in blocks)]

    def source(self, start: int, end: int) -> tuple[int, int]:
        """The span of the text that produced `data[start:end]`, which must not be empty."""
        return self._character_at(start), self._character_at(end - 1) + 1

    def _character_at(self, offset: int) -> int:
        block = bisect_right(self._starts, offset) - 1
        first = block * _BLOCK
        widths = (len(_CHARACTERS[ord(char)].encode()) for char in self._text[first : first + _BLOCK])
        return first + bisect_left(list(accumulate(widths)), offset - self._starts[block] + 1)
