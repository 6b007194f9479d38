"""Secrets that need no name: private keys, vendors' tokens, card numbers and passwords in URLs."""

import base64
import re

from hexgate.audit.secrets.finder import Finder, Span
from hexgate.audit.secrets.names import Meaning, meaning_of
from hexgate.audit.secrets.values import is_reference, is_words, looks_generated

_PREFIX = (
    r"sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|gl(?:pat|rt|dt)-|xox[a-z]-|xapp-|AIza|ya29\.|GOCSPX-"
    r"|pypi-Ag|do[opr]_v1_|shp(?:at|ss|ca)_|SG\.|hv[sb]\.|hxg_|hf_|npm_|gsk_|xai-|pplx-|r8_|lin_api_|ntn_|sbp_"
    r"|dckr_pat_|glsa_|tskey-|ATATT|AGE-SECRET-KEY-"
)
_FIXED = r"(?:AKIA|ASIA)[A-Z0-9]{16}|dapi[0-9a-f]{32}"
_TOKEN = re.compile(rf"(?a){_FIXED}|(?:{_PREFIX})(?P<body>[\w.-]{{15,}}[\w-])")
_JWT = re.compile(r"(?a)eyJ[\w-]{6,}+(?P<rest>\.[\w-]{6,}+\.[\w-]*+(?:\.[\w-]{16,}+){0,2})?")
_LABEL_BEFORE = re.compile(r"""(?a)(?<![\w-])([\w-]++)[\\"']*+ ?[:=> ] ?[\\"']*+\Z""")
_PRIVATE_KEY = re.compile(r"(?s).*?(?:-----END[A-Z ]{0,50}-----|\Z)")
_KEY_BODY = re.compile(r"-----[A-Z ]+-----(?:\s|\\[nr]){0,80}+(?:[A-Za-z0-9+/:-]{4}|\Z)")
_SCHEME = re.compile(r"(?a)(\w+) ([\w.~+/=-]*[\w+/=])?")
_DIGITS = re.compile(r"[2-6](?:[ -]?[0-9]){12,18}(?![0-9A-Za-z])")
_CARD = re.compile(
    r"4[0-9]{12}|3[47][0-9]{13}|3[0689][0-9]{12}|(?:2[2-7]|5[0-8])[0-9]{14}"
    r"|(?:4[0-9]|3[05689]|6[0-9])[0-9]{14}(?:[0-9]{3})?"
)
_URL_PASSWORD = re.compile(
    r"""(?x)://(?:
        [^\s:/@\["']{0,128}+ : (?P<password>[^\s@"]{1,2048}+(?:@[^\s@/"',]{0,128}+(?=@)){0,8})
        | [^\s:/@]{1,128}+@[^\s:/@]{1,128}+ : (?P<after_email>[^\s@/"]{1,256}+)
        | (?P<user>[\w.-]{16,256}+):?
    )@"""
)
_LOGIN_BEFORE = re.compile(r"""\w:([^\s:"']++)\Z""")
_ORACLE_LOGIN = re.compile(r"""(?:jdbc:oracle:\w{1,8}:|sqlplus (?:-\w )?)\w{1,128}/([^\s@"']{1,128})""")
_PORT = re.compile(r"[0-9]{1,5}[/?#,;')>]")
_URL_SECRET = re.compile(
    r"(?a)(?:[?&](?i:(?P<key>key|code)|sig|(?:x-[a-z]{3,4}-)?signature)=|hooks\.slack\.com/services/"
    r"|discord(?:app)?\.com/api/webhooks/[0-9]+/|api\.telegram\.org/bot(?=[0-9]))(?P<value>[\w%+/=.:~-]*)"
)


def is_card_number(digits: str) -> bool:
    """Whether these digits have a payment card's prefix, length and Luhn check digit."""
    if not _CARD.fullmatch(digits):
        return False
    doubled = (sum(divmod(int(digit) * 2, 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def is_harmless_under(meaning: Meaning | None, value: object) -> bool:
    """Whether the name explains the shape: a cursor can be a JWT, and an id can pass the check for a card."""
    if meaning is Meaning.IDENTIFIER:
        return (type(value) is str and value.isdigit()) or (type(value) is int and 0 <= value < 2**63)
    return meaning is Meaning.CURSOR and type(value) is str and _JWT.fullmatch(value) is not None


def _inside_word(text: str, at: int) -> bool:
    before = text[max(0, at - 2) : at]
    return at > 0 and before.isascii() and (before[-1].isalnum() or before[-1] in "_-") and before != "\\t"


def _meaning_before(text: str, at: int) -> Meaning | None:
    label = _LABEL_BEFORE.search(text, max(0, at - 48), at)
    return meaning_of(label[1]) if label else None


def _private_key(text: str, at: int) -> tuple[list[Span], int]:
    # Source code that handles keys holds the first line alone.
    key = _KEY_BODY.match(text, at) and _PRIVATE_KEY.match(text, at)
    return ([Span(at, key.end())], key.end()) if key else ([], at)


def _token(text: str, at: int) -> tuple[list[Span], int]:
    token = None if _inside_word(text, at) else _TOKEN.match(text, at)
    if not token:
        return [], at
    return [] if token["body"] and is_words(token["body"]) else [Span(at, token.end())], token.end()


def _jwt(text: str, at: int) -> tuple[list[Span], int]:
    token = None if _inside_word(text, at) else _JWT.match(text, at)
    if not token:
        return [], at
    secret = token["rest"] and _meaning_before(text, at) is not Meaning.CURSOR
    return [Span(at, token.end())] if secret else [], token.end()


def _after_scheme(text: str, at: int) -> tuple[list[Span], int]:
    found = _SCHEME.match(text, at)
    if not found or not found[2]:
        return [], at
    secret = _is_login(found[2]) if found[1] == "Basic" else not is_words(found[2])
    return [Span(*found.span(2))] if secret else [], found.end()


def _is_login(encoded: str) -> bool:
    try:
        login = base64.b64decode(encoded + "==").decode()
    except ValueError:
        login = ""
    return (":" in login and login.isprintable()) or looks_generated(encoded)


def _card(text: str, at: int) -> tuple[list[Span], int]:
    fraction = at > 1 and text[at - 1] == "." and text[at - 2].isdigit()
    digits = None if fraction or _inside_word(text, at) else _DIGITS.match(text, at)
    if digits:
        # A short number, such as an expiry month, may follow the card and be caught with it.
        for group in reversed(list(re.finditer(r"[0-9]+", digits[0]))):
            if group.end() > 12 and is_card_number(
                digits[0][: group.end()].replace(" ", "").replace("-", "")
            ):
                named_id = _meaning_before(text, at) is Meaning.IDENTIFIER
                return [] if named_id else [Span(at, at + group.end())], at + group.end()
    return [], at


def _url_password(text: str, at: int) -> tuple[list[Span], int]:
    found = _URL_PASSWORD.match(text, at)
    if not found or not found.lastgroup:
        return [], at
    value = found[found.lastgroup]
    if found.lastgroup == "user":
        secret = looks_generated(value)
    else:
        # In `https://host:8443/users/@ana` the colon starts a port, and the @ is part of the path.
        web = text.endswith(("http", "https", "ws", "wss", "ssh"), 0, at)
        port = _PORT.match(value) and (web or "=" in value or "://" in value)
        secret = not port and not is_reference(value)
    return ([Span(*found.span(found.lastgroup))], found.end()) if secret else ([], at)


def _driver_password(text: str, at: int) -> tuple[list[Span], int]:
    """`user:password@tcp(host)`, the address of a MySQL database in Go."""
    login = _LOGIN_BEFORE.search(text, max(0, at - 160), at)
    return [Span(*login.span(1))] if login and not is_reference(login[1]) else [], at


def _oracle_password(text: str, at: int) -> tuple[list[Span], int]:
    """`user/password@host`."""
    login = _ORACLE_LOGIN.match(text, at)
    return [Span(*login.span(1))] if login and not is_reference(login[1]) else [], at


def _url_secret(text: str, at: int) -> tuple[list[Span], int]:
    found = _URL_SECRET.match(text, at)
    if not found:
        return [], at
    secret = not is_words(found["value"]) if found["key"] else found["value"]
    return [Span(*found.span("value"))] if secret else [], found.end()


FINDERS = (
    Finder(r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----", _private_key),
    Finder(rf"{_FIXED}|(?:{_PREFIX})[\w.-]{{16}}", _token),
    Finder(r"eyJ[\w-]{6}", _jwt),
    Finder(r"\b(?:[Bb]earer|Basic) [\w.~+/=-]{8}", _after_scheme),
    Finder(r"\b[2-6][0-9]{3}(?:[ -]?[0-9]){9}", _card),
    Finder(r"://(?:[^\s:/]*:[^\s@]|[\w.-]+:?@)", _url_password),
    Finder(r"jdbc:oracle:|\bsqlplus ", _oracle_password),
    Finder(r"@(?:tcp|unix)\(", _driver_password),
    Finder(
        r"[?&](?i:key|code|sig|(?:x-[a-z]{3,4}-)?signature)=|hooks\.slack\.com/|discord(?:app)?\.com/api/"
        r"|api\.telegram\.org/",
        _url_secret,
    ),
)
