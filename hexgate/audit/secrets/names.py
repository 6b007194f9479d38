"""What a name says about the value under it. Keys, pairs, flags and text all ask this module.

A name is read as words, whatever its case and separators. The last word that names a secret decides,
together with its neighbours: `db_password` is a secret, `password_expiry_days` describes one, and
`next_token` is a paging cursor.
"""

import re
from collections.abc import Mapping
from enum import Enum, auto
from functools import lru_cache

from hexgate.audit.secrets.values import is_public, is_reference, looks_generated

LONGEST_NAME = 200


class Meaning(Enum):
    SECRET = auto()  # `password`: every value is a secret.
    USUALLY_SECRET = auto()  # `token`: every value is, except for a currency or a setting such as "none".
    QUALIFIED_SECRET = auto()  # `password_replica`: the same, except also for counts, dates and sentences.
    RARELY_SECRET = auto()  # `openai_key`: only a long, random value is.
    CONNECTION = auto()  # `dsn`: only the password inside it is, if the format is known.
    CURSOR = auto()  # `next_token`: it may be shaped like a signed token.
    IDENTIFIER = auto()  # `order_id`: it may be shaped like a card number.


NEVER_SECRET = (None, Meaning.CURSOR, Meaning.IDENTIFIER)


def _either(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_PASSWORD = r"[a-z]*pass_?(?:word|wd|phrase|code)s?"
_KEY_KIND = _either(
    "api access secret private priv signing encryption decryption master auth session ssh account license licence"
    " client subscription hmac aes shared admin crypto"
)
_TOKEN_KIND = _either("access refresh api auth bearer session oauth")
_SHORT_SECRETS = _either("pwd pw psk otp totp cvv cvc ssn jwt mnemonic")
_PHRASES = _either(
    "(?:seed|recovery)_?phrase (?:recovery|backup|mfa|verification|one_?time)_?codes?"
    " security_?(?:code|answer) credit_?card card_?(?:number|num|no) social_?security(?:_?(?:number|num|no))?"
)
_USUAL = _either("authorization auth bearer cookies? credentials? creds pin")
_CONNECTION = _either("dsn conn(?:ection)?_?str(?:ing)?")
_NOUN = re.compile(
    rf"""(?x)(?<![a-z])(?:
        (?P<strong>{_PASSWORD}(?:hash)?|(?:[a-z]*(?:api|secret|access|private)|{_KEY_KIND})_?keys?)
        | (?P<secret>[a-z]*secrets?|{_TOKEN_KIND}_?tokens?|{_SHORT_SECRETS}|{_PHRASES})
        | (?P<token>[a-z]*token)
        | (?P<usual>{_USUAL}|(?:db|store|key|src|dest|ssh|smtp|admin|user|root|require)?pass|pan)
        | (?P<rare>keys?|pat|tokens)
        | (?P<connection>{_CONNECTION})
    )(?![a-z])"""
)
# Every name that can hold a secret has a match, so text without one needs no closer look.
STEM = (
    rf"(?i:pass[_-]?(?:word|wd|phrase|code)|secret|(?:{_SHORT_SECRETS}|{_USUAL}|"
    rf"{(_PHRASES + '|' + _CONNECTION).replace('_?', '[_ .-]?')}|token|key|pass|pan|pat)s?)(?:[^a-z]|$)"
    r"|(?i:passwordhash)"
)

# After the noun, these words leave it a secret: `secret_key_base`, `password_confirmation`.
_FORM = re.compile(
    _either(
        "values? string str text plain plaintext raw data bytes binary b base hex pem json hash hashed encoded"
        " encrypted header code number num confirm confirmation again repeat old new current answer word"
        " phrase seed material content contents prod production staging dev test live v primary secondary"
    )
)
# As the last word, these make it a fact about a secret: `api_key_id`, `credit_card_limit`.
_FACT = re.compile(
    _either(
        "id name arn ref reference path file filename dir url uri endpoint host server port domain type kind"
        " version amount limit balance price fee total count length len size day hour minute second m ttl age"
        " timeout lifetime expiry expire expiration at in on date time timestamp changed updated created used"
        " statu state enabled required policy policie consent method mode scheme provider scope algorithm alg"
        " audience issuer format prefix suffix label title description hint prompt placeholder message error"
        " field param env var stdin strength rate usage budget symbol addre address decimal brand last"
        " four digit holder owner user username email channel region rotation attempt fingerprint index"
        " pattern regex manager store backend authentication cls class config option setting"
    )
    + "(?:e?s)?"
)
_QUESTION = re.compile(r"(?:has|is|use|existing|needs?|requires?|show|hide|enable|allow|ask|no|num|max|min)_")
_PAGING = re.compile(
    _either(
        "next prev previous page paging pagination continuation continue cursor sync delta skip resume start"
        " starting forward backward scroll offset marker after before"
    )
    + "_?$"
)
_RETRY = re.compile(r"(?:idempotency|idempotence|request|change|cancellation|cancel)_?$")
_OTHER_SENSE = re.compile(
    "(?:^|_)"
    + _either(
        "from to sell buy base quote source target input output in out pay payment reward native eos bos pad unk"
        " sep mask stop end first second last final single boarding day season ski render gpio led data clock"
        " map camera prior pre fortune pull"
    )
    + "_$"
)
_PLAIN_KEY = re.compile(
    _either(
        "public pub publishable site host idempotency partition sort range hash foreign cache object row routing"
        " dedup deduplication lookup item record project issue file s storage parameter unique message shard"
    )
    + "_?$"
)
_IDENTIFIER = re.compile(r"(?!.*card)(?:.*_)?(?:ids?|ean|gtin|imei|barcode|tracking_number|order_number)")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[^A-Za-z]+")
_SETTING = re.compile(
    "(?i)"
    + _either(
        "none null true false yes no on off basic bearer digest oauth2? oidc saml sso ldap iam jwt read write"
        " required optional enabled disabled include omit same-origin pending approved granted denied rejected"
        " accepted declined expired valid invalid unknown default auto implicit -?[0-9]{1,2}"
    )
)
_CURRENCY = re.compile(r"[a-z]{0,2}[A-Z]{2,5}(?:\.e)?|0x[0-9a-fA-F]{40}|usd[ct]?|w?eth|w?btc|dai|sol|eurc?")
_MEASURE = re.compile(r"-?[0-9]{1,4}(?:\.[0-9]+|[a-z])?|[0-9]{4}-[0-9]{2}-[0-9]{2}.*|https?://.*|[^ \n]* .*")
_SCHEMA_WORDS = frozenset({"type", "title", "description", "format", "minLength", "maxLength", "writeOnly"})


def words_of(name: str) -> str:
    """`dbPassword2`, `DB-PASSWORD` and `db.password` all give `db_password`."""
    return "_".join(filter(None, _WORD_BREAK.split(name[-LONGEST_NAME:]))).lower()


def meaning_of(name: str) -> Meaning | None:
    """None if the name says nothing about its value."""
    return _meaning_of(name[-LONGEST_NAME:])


def is_secret_name(name: str) -> bool:
    """Whether an ordinary value under this name is a secret, however the name is cased or separated."""
    return meaning_of(name) in (Meaning.SECRET, Meaning.USUALLY_SECRET, Meaning.QUALIFIED_SECRET)


def is_secret(name: str, value: object) -> bool:
    """Whether this value, under this name, is to be masked whole."""
    meaning = meaning_of(name)
    if meaning in NEVER_SECRET or value is None or isinstance(value, bool):
        return False
    if isinstance(value, str):
        return _is_secret_text(name, meaning, value)
    if meaning is Meaning.RARELY_SECRET:
        return False
    if isinstance(value, int | float):
        small = abs(value) < 100 and meaning is not Meaning.SECRET
        return not small and not (meaning is Meaning.QUALIFIED_SECRET and abs(value) < 10_000)
    return meaning in (Meaning.SECRET, Meaning.USUALLY_SECRET) and not _is_schema(value)


def _is_secret_text(name: str, meaning: Meaning | None, value: str) -> bool:
    if not value or is_reference(value) or is_public(value):
        return False
    if meaning is Meaning.SECRET:
        return True
    if meaning is Meaning.RARELY_SECRET:
        return looks_generated(value)
    if meaning is Meaning.CONNECTION:
        return "://" not in value and "=" not in value
    if _SETTING.fullmatch(value) or (name[-5:].lower() == "token" and _CURRENCY.fullmatch(value)):
        return False
    return meaning is Meaning.USUALLY_SECRET or not _MEASURE.fullmatch(value)


def _is_schema(value: object) -> bool:
    return isinstance(value, Mapping) and value.get("type") == "string" and _SCHEMA_WORDS.issuperset(value)


@lru_cache(maxsize=4096)
def _meaning_of(name: str) -> Meaning | None:
    words = words_of(name)
    if _IDENTIFIER.fullmatch(words):
        return Meaning.IDENTIFIER
    if words.endswith("cursor"):
        return Meaning.CURSOR
    if _QUESTION.match(words):
        return Meaning.RARELY_SECRET if _NOUN.search(words) else None
    # In `password_reset_token` the last noun decides. In `auth_token_key` it says too little.
    meanings = [_meaning_at(noun, words) for noun in _NOUN.finditer(words)]
    if (
        len(meanings) > 1
        and meanings[-1] is Meaning.RARELY_SECRET
        and meanings[-2] is Meaning.QUALIFIED_SECRET
    ):
        return Meaning.QUALIFIED_SECRET
    return meanings[-1] if meanings else None


def _meaning_at(noun: re.Match[str], words: str) -> Meaning | None:
    kind, before = noun.lastgroup, words[: noun.start()]
    after = [word for word in words[noun.end() :].partition("_for_")[0].split("_") if word]
    while after and _FORM.fullmatch(after[-1]):
        after.pop()
    if after and _FACT.fullmatch(after[-1]):
        return None
    if noun[0] == "authorization" and words.endswith("_number"):
        return None
    if kind == "rare":
        return (
            Meaning.RARELY_SECRET if (before or noun[0] != "key") and not _is_plain(before, after) else None
        )
    if kind == "token":
        lead = before + noun[0].removesuffix("token")
        if _PAGING.search(lead):
            return Meaning.CURSOR
        if _RETRY.search(lead):
            return None
    if after:
        return Meaning.QUALIFIED_SECRET if kind == "strong" else Meaning.RARELY_SECRET
    if kind == "connection":
        return Meaning.CONNECTION
    if kind in ("token", "usual"):
        return Meaning.RARELY_SECRET if _OTHER_SENSE.search(before) else Meaning.USUALLY_SECRET
    return None if before.endswith(("public_", "pull_")) else Meaning.SECRET


def _is_plain(before: str, after: list[str]) -> bool:
    """Whether this is the key of a table or of a cache, or a public one."""
    return bool(after) or _PLAIN_KEY.fullmatch(before.rstrip("_").rpartition("_")[2]) is not None
