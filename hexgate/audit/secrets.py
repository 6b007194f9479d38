"""What a secret looks like: by the name that it goes under, and by its shape."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import re2

MASK = "[masked]"

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[^A-Za-z]+")
_KEY_KINDS = (
    "api|access|secret|private|priv|signing|encryption|master|auth|session|ssh|account|license|client"
    "|subscription"
)
_SECRET_NAME = re.compile(
    rf"pass(?:word|wd|phrase|code)|(?:{_KEY_KINDS})_?keys?(?:_|$)|(?<!page_)token(?:_value|_string)?$"
    r"|(?:access|refresh|api|auth|bearer|session)_?tokens$|secret(?!ar|s?_(?:name|id|path|arn)s?$)"
    r"|(?:^|_)(?:pwd|otp|totp|cvv|cvc|ssn|jwt|dsn|bearer|authorization|cookies?|credentials?|creds"
    r"|mnemonic|seed_phrase|connection_string|card_?(?:number|num|no)|credit_?card|security_code)(?:_|$)"
    r"|(?:^|_)(?:auth|pass|pin|pan)(?:_code|_number|_header)?$"
)

# These three are in the syntax that Python and RE2 share.
_LABEL = rf"pass(?:word|wd|phrase|code)|pwd|secret|token|credentials?|(?:{_KEY_KINDS})[_ -]?key|authorization"
_PREFIX = (
    r"sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|AIza|ya29\.|GOCSPX-"
    r"|pypi-Ag|dop_v1_|shp(?:at|ss)_|SG\.|hv[sb]\.|hxg_"
)
_LEAD = r"[?&](?i:key|sig|(?:x-[a-z]{3,4}-)?signature)=|hooks\.slack\.com/services/"
_IS = r"""\\?["']?[ \t]{0,8}[:=]"""
_SHAPES = rf"""(?ax)
    -----BEGIN\ [A-Z\ ]{{0,30}}PRIVATE\ KEY[A-Z\ ]{{0,10}}-----(?s:.*?)(?:-----END[A-Z\ ]{{0,50}}-----|\Z)
    | (?:(?<![A-Za-z0-9_-])|(?<=\\[nrt]))(?:
        eyJ[\w-]{{6,}}+\.[\w-]{{6,}}+\.[\w-]*+
        | (?:AKIA|ASIA)[A-Z0-9]{{16}}
        | (?:{_PREFIX})[\w.-]{{16,}}+
        | (?:hf|npm)_[A-Za-z0-9]{{24,}}+
        | (?<![0-9]\.)(?P<card>[2-6](?:[\ -]?[0-9]){{12,18}})(?![0-9])
    )
    | (?P<scheme>\b(?:[Bb]earer|Basic)\ )(?=[A-Za-z]{{0,24}}[0-9._~+/=-]\w|[A-Za-z]{{20}})[\w.~+/=-]{{8,}}+
    | (?P<user>://[^\s:/@]{{0,128}}+:)[^\s/]{{1,256}}(?=@)
    | (?P<cookie>(?i:cookie):\ )[^\r\n"']++
    | (?P<label>
        (?i:{_LABEL}|cookie){_IS}[\ \t]{{0,8}}(?:(?:[Bb]earer|Basic|[Tt]oken)\ )? | --(?i:{_LABEL})\ (?!-) | {_LEAD}
    ) (?:\\"[^"]*+"?|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|[^\s&,;"']++)
    """
# Matches wherever one of `_SHAPES` starts, and in few other places.
_STARTS = (
    rf"-----BEGIN |eyJ|AKIA|ASIA|(?:{_PREFIX}|hf_|npm_)[\w.-]{{16}}|[2-6](?:[ -]?[0-9]){{12}}|(?:[Bb]earer|Basic) "
    rf"|://[^\s:/@]*:|(?i:{_LABEL}|cookie){_IS}|--(?i:{_LABEL}) |{_LEAD}"
)
_CARD = re.compile(
    r"4[0-9]{12}|3[47][0-9]{13}|3[0689][0-9]{12}|(?:2[2-7]|5[0-8])[0-9]{14}|(?:4[0-9]|3[05689]|6[0-9])[0-9]{14}(?:[0-9]{3})?"
)
_SHORTEST_SHAPE = 12


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a value under this key is a secret, however the key is cased or separated."""
    return _SECRET_NAME.search("_".join(filter(None, _WORD_BREAK.split(name))).lower()) is not None


def mask_text(text: str) -> str:
    """`text` with keys, tokens, card numbers and labelled passwords masked. It takes linear time."""
    if len(text) < _SHORTEST_SHAPE and ":" not in text and "=" not in text:
        return text
    pieces: list[str] = []
    done = 0
    for match in _matches(text):
        pieces += (text[done : match.start()], _replacement(match))
        done = match.end()
    return "".join(pieces) + text[done:]


def is_card_number(digits: str) -> bool:
    """Whether these digits have a payment card's prefix, length and Luhn check digit."""
    if not _CARD.fullmatch(digits):
        return False
    doubled = (sum(divmod(int(digit) * 2, 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def _matches(text: str) -> Iterator[re.Match[str]]:
    """Each match of `_SHAPES`. RE2 skips the text between matches a hundred times as fast."""
    # One byte for each character, so that offsets agree.
    data, search, at, tries = text.encode("ascii", "replace"), _starts().search, 0, 0
    while found := search(data, at):
        tries += 1
        if tries > 16 + at // 32:
            # Each try costs as much as scanning dozens of characters the slow way.
            yield from _shapes().finditer(text, at)
            return
        match = _shapes().match(text, found.start())
        at = match.end() if match else found.start() + 1
        if match:
            yield match


@cache
def _shapes() -> re.Pattern[str]:
    return re.compile(_SHAPES)


@cache
def _starts() -> Any:
    return re2.compile(_STARTS.encode())


def _replacement(match: re.Match[str]) -> str:
    if card := match["card"]:
        # A short number, such as an expiry month, may follow the card and be caught with it.
        ends = [found.end() for found in re.finditer(r"[0-9]+", card)]
        end = next((end for end in reversed(ends) if is_card_number(re.sub("[ -]", "", card[:end]))), None)
        return card if end is None else MASK + card[end:]
    kept = match[match.lastgroup] if match.lastgroup else ""
    # The quotes stay, so that JSON or a command line still parses.
    value = match[0][len(kept) :]
    quote = next((quote for quote in ('"', "'", '\\"') if value.startswith(quote)), "")
    return kept + quote + MASK + quote
