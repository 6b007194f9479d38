"""What a secret looks like: by the name that it goes under, and by its shape."""

import re
from functools import lru_cache

MASK = "[masked]"

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[^A-Za-z]+")
_KEY_KINDS = (
    "api|access|secret|private|signing|encryption|master|auth|session|ssh|account|license|client|subscription"
)
_SECRET_NAME = re.compile(
    rf"pass(?:word|wd|phrase|code)|(?:{_KEY_KINDS})_?keys?(?:_|$)|(?<!page_)token(?:_value|_string)?$"
    r"|(?:access|refresh|api|auth|bearer|session)_?tokens$|secret(?!ar|s?_(?:name|id|path|arn)s?$)"
    r"|(?:^|_)(?:pwd|pass|pin|otp|totp|cvv|cvc|ssn|jwt|dsn|pan|bearer|authorization|cookies?|credentials?|creds"
    r"|mnemonic|seed_phrase|connection_string|card_?(?:number|num|no)|credit_?card|security_code)(?:_|$)|(?:^|_)auth$"
)

_LABEL = rf"pass(?:word|wd|phrase|code)|pwd|secret|token|credentials?|(?:{_KEY_KINDS})[_ -]?key|cookie|authorization"
_SHAPES = re.compile(
    rf"""(?x)
    -----BEGIN\ [A-Z\ ]{{0,30}}PRIVATE\ KEY[A-Z\ ]{{0,10}}-----(?s:.*?)(?:-----END[A-Z\ ]{{0,50}}-----|\Z)
    | (?<![A-Za-z0-9_-])(?:
        eyJ[\w-]{{6,}}+\.[\w-]{{6,}}+\.[\w-]*+
        | (?:AKIA|ASIA)[A-Z0-9]{{16}}
        | (?:sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|AIza|ya29\.|GOCSPX-
            |hf_|npm_|pypi-|dop_v1_|shp(?:at|ss)_|SG\.|hv[sb]\.|hxg_)[\w.-]{{16,}}+
        | (?P<card>[2-6](?:[\ -]?[0-9]){{12,18}})(?![0-9])
    )
    | (?P<scheme>\b(?:[Bb]earer|Basic)\ )(?=[A-Za-z]{{0,24}}[0-9._~+/=-]\w|[A-Za-z]{{20}})[\w.~+/=-]{{8,}}+
    | (?P<user>://[^\s:/@]{{0,128}}+:)[^\s/]{{1,256}}(?=@)
    | (?P<label>(?i:{_LABEL})\\?["']?\ {{0,3}}[:=]\ {{0,3}}(?:(?:[Bb]earer|Basic)\ )?)
        (?:\\?"[^"]*+"?|'[^']*+'?|[^\s&,;"']++)
    """,
    re.ASCII,
)
_SHORTEST_SHAPE = 13


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a value under this key is a secret, however the key is cased or separated."""
    return _SECRET_NAME.search("_".join(filter(None, _WORD_BREAK.split(name[:200]))).lower()) is not None


def mask_text(text: str) -> str:
    """`text` with keys, tokens, card numbers and labelled passwords masked. It takes linear time."""
    if len(text) < _SHORTEST_SHAPE and ":" not in text and "=" not in text:
        return text
    return _SHAPES.sub(_replacement, text)


def is_card_number(digits: str) -> bool:
    """Whether these digits have a payment card's length, first digit and Luhn check digit."""
    if not 13 <= len(digits) <= 19 or digits[0] not in "23456":
        return False
    doubled = (sum(divmod(int(digit) * 2, 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def _replacement(match: re.Match[str]) -> str:
    if card := match["card"]:
        # A short number, such as an expiry month, may follow the card and be caught with it.
        ends = [found.end() for found in re.finditer(r"[0-9]+", card)]
        end = next((end for end in reversed(ends) if is_card_number(re.sub("[ -]", "", card[:end]))), None)
        return card if end is None else MASK + card[end:]
    return (match["scheme"] or match["user"] or match["label"] or "") + MASK
