"""Find readable text inside base64 and hexadecimal runs."""

import re
from binascii import a2b_base64, a2b_hex
from collections.abc import Iterator

MIN_RUN = 20
ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_"

# A run goes on over line breaks, real or escaped, as it does in mail and PEM files.
_RUN = re.compile(rb"[\w+/-]++(?:(?:\r?\n|(?:\\r)?\\n) *+[\w+/-]++)*+")
_SHAPE = bytes.maketrans(ALPHABET, b"a" * len(ALPHABET))
_SHORTEST = b"a" * MIN_RUN
_HEX = re.compile(rb"(?:0x)?+((?:[0-9a-fA-F]{2})++)")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))


def readable_bytes(data: bytes) -> bytes:
    """The part of `data` that is UTF-8 text."""
    return data.decode(errors="ignore").encode().translate(None, _CONTROLS)


def is_text(readable: bytes, size: int) -> bool:
    """Whether `size` bytes, of which `readable` remain, were text. About half of random bytes remain."""
    return len(readable) >= 0.8 * size


def payloads(data: bytes) -> Iterator[tuple[int, int, str]]:
    """The span and the decoded text of each run that holds text. Images, hashes and keys yield nothing."""
    shape, end = data.translate(_SHAPE), 0
    while (start := shape.find(_SHORTEST, end)) >= 0 and (match := _RUN.match(data, start)):
        end = match.end()
        if text := _decode(match[0]):
            yield start, end, text.decode()


def _decode(run: bytes) -> bytes:
    if digits := _HEX.fullmatch(run):
        text = readable_bytes(a2b_hex(digits[1]))
        return text if is_text(text, len(run) // 2) else b""
    if run.islower() or run.isupper():
        return b""
    run = run.replace(b"\\n", b"").replace(b"\\r", b"").translate(_URL_SAFE, b"\r\n ")
    size = len(run) * 3 // 4
    best = b""
    # A prefix such as a URL path shifts the four-character groups.
    for shift in range(4):
        digits_left = len(run) - shift
        text = readable_bytes(a2b_base64(run[shift:] + (b"A==" if digits_left % 4 == 1 else b"==")))
        if len(text) == size:
            return text
        if len(text) > len(best):
            best = text
    return best if is_text(best, size) else b""
