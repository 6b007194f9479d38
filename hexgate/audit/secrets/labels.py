"""Secrets that follow their name in text: settings, JSON, YAML, XML, flags, SQL and sentences.

The text is not parsed, because it is often a fragment. Each form below looks at what stands around one
name and returns where its value is. `names.is_secret` then decides, as it does for a key.
"""

import re
from typing import NamedTuple

from hexgate.audit.secrets.finder import Finder, Span
from hexgate.audit.secrets.names import (
    NEVER_SECRET,
    STEM,
    Meaning,
    is_secret,
    is_secret_name,
    meaning_of,
    words_of,
)
from hexgate.audit.secrets.source_code import Assignment, is_code, is_sentence
from hexgate.audit.secrets.values import LONGEST_TESTED, is_public, is_reference, is_words, looks_generated

# How far a form looks for context. A value can be longer.
_REACH = 240
_LONGEST_NAME = 80

_QUOTE = r"""(?:\\{0,7}["'])"""
_NAME_PART = re.compile(rf"[A-Za-z0-9_.-]{{0,{_LONGEST_NAME}}}")
_NAME_REST = re.compile(
    rf"(?i)(?:(?:social|security|card|credit|seed|recovery|backup|mfa|connection) (?=[a-z])){{0,2}}"
    rf"[a-z0-9_.-]{{0,{_LONGEST_NAME}}}(?<!\.)"
)
_KEY_KIND_BEFORE = re.compile(r"(?i)\b(?:api|access|secret|private|license|signing|encryption|next|page) \Z")
_SIGN = re.compile(
    rf"(?P<closed>{_QUOTE}?)\]?(?:\*\*)?(?P<sign>[ \t]{{0,40}}(?::=|=>|:(?!:)|=(?![=~]))(?:\*\*(?= ))?[ \t]{{0,40}})"
)
_IS_CONDITION = re.compile(r"\s*(?:if|elif|while|for|with|class|except|def|case)\b")
_VALUE_BELOW = re.compile(
    r"""\r?\n[ \t]{1,40}(?=(?:[^\s:#()-]{1,256}|"[^"\n]{1,256}",?)(?:\r?\n|\Z|"[,}]))"""
)
_TYPE = re.compile(rf"&?[A-Za-z][\w.\[\]| ]{{0,40}} = (?=[a-z]?{_QUOTE})")
_OPEN_QUOTE = re.compile(rf"(?P<prefix>[bfruNE@]?)(?P<quote>\"\"\"|'''|{_QUOTE}|`)")
_AFTER_STRING = re.compile(r"[\s),;+.}\]]|\Z")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token|digest|negotiate|apikey|api-key|bot|key|ssws)(?: +|%20|\Z)")
_SIGNED_REQUEST = re.compile(r"AWS4-[^\n]{0,400}?Signature=(\w+)")
_BARE = r"""(?:(?!{stop})[^\s"'`\\]|\\(?![\\"'\s])|["'`](?=[A-Za-z0-9]))++"""
_END = r"""[,;](?:\s|\Z|\\?["']|[\w ]{1,30}=)|&&|</"""
_IN_SETTING = re.compile(_BARE.format(stop=_END))
_IN_TEXT = re.compile(_BARE.format(stop=rf"{_END}|&[\w.-]{{1,40}}="))
_IN_QUERY = re.compile(_BARE.format(stop="[&<>]"))
_IN_CONNECTION = re.compile(_BARE.format(stop=";"))
_JSON_NUMBER = re.compile(r"-?[0-9.]++(?=\s*[,}\]])")
_DIGIT_GROUPS = re.compile(r"[0-9]++(?:[ -][0-9]{2,}+)*+(?=[.,;]?(?:\s|\Z))")
_PLAIN_WORD = re.compile(r"(?:[A-Z]?[a-z]{1,15}|[A-Z]{1,8}|OAuth2?|[Bb]ase64)(?:-[a-z]{1,15})?[.,:;?]?")
_TO_END_OF_STRING = re.compile(r'(?:[^"\\]|\\.)*+(?="[,}\]])')
_OPENERS = {")": "(", "]": "[", "}": "{"}
_LINE = re.compile(r"[^\r\n]*")
_COOKIES = re.compile(r"""[\w.-]{1,80}=(?:[^\r\n"'\\]|(?<==)"[^"\r\n]*+")++""")
_BLOCK = re.compile(
    r"[|>][+-]?[ \t]*\r?\n(?P<indent>[ \t]++)(?P<value>[^\r\n]++(?:\r?\n(?P=indent)[^\r\n]*+)*+)"
)
_LIST_START = re.compile(rf"\[\s{{0,40}}(?={_QUOTE})")
_LOGIN_TUPLE = re.compile(rf"(?:\w{{0,20}}Auth)?\({_QUOTE}[\w.@-]{{1,80}}{_QUOTE}, ?(?={_QUOTE})")
_BRACED = re.compile(r"\{([^{}\n]{1,256})\}(?=;|\s|\Z)")
_FIELD = rf"\s{{0,40}}{_QUOTE}[\w.-]{{1,80}}{_QUOTE}: ?"
# A JSON Schema describes a password under the same name.
_OBJECT_START = re.compile(rf"\{{(?!\s{{0,40}}{_QUOTE}(?:type|title|description|\$ref){_QUOTE}){_FIELD}")
_NEXT_FIELD = re.compile(rf"{_QUOTE},{_FIELD}")
_YAML_ITEM = re.compile(r"\r?\n[ \t]{0,40}- (?![\w-]{1,80}:(?:\s|\Z))")
_COMMA = re.compile(rf"{_QUOTE}?,\s{{0,40}}(?={_QUOTE})")
_NEXT_ITEM = re.compile(r"""(?:["']?\r?\n[ \t]{0,40}- |, (?=\w))(?!["']?-)""")
_ELEMENT = re.compile(
    r"(?:\s[^<>]{0,240})?>\s{0,40}(?:<!\[CDATA\[(.{1,4096}?)\]\]>|((?:[^<>]*+>){0,2}[^<>]*[^<>\s]))\s*+</"
)
_BEFORE_CONTENT = re.compile(rf"{_QUOTE}|</key>\s{{0,40}}<string")
_TAG_OF_PAGE = re.compile(r"<(?:label|button|a|input|field|span|div)\b[^<]*\Z")
_TAG_BEFORE = re.compile(r"<(?:\w+:)?\Z")
_NAME_LABEL = re.compile(rf"(?i)(?:name|key|field|header){_QUOTE}?(?: ?[:=] *|>){_QUOTE}?(?:[\w/]*/)?\Z")
_VALUE_LABEL = re.compile(rf"(?i)(?<![a-z/])[a-z_]{{0,20}}value{_QUOTE}?(?: ?[:=] *|>)")
_RECORD_END = re.compile(rf"(?i)\}}|\n\s*-|\n\s*\n|(?<![/\w])(?:parameter)?(?:name|key){_QUOTE}? ?[:=>]|/>")
_RECORD_START = re.compile(r"(?s).*(?:\{|(?:\A|\n)[ \t]*- |<(?=\w+ ))")
_CALL_BEFORE = re.compile(
    r"(?i)(?:\[\s*|[\[,]\s*\(|(?:define|set\w*|put\w*|add\w*|getenv|environ\.get)\()\\*[\"']\Z"
)
_SPACE = re.compile(r"[ \t]{1,40}")
_SPACED_BEFORE = re.compile(r"(?i)(?:\b(?:set|setx|setenv|env|define) +|\blogin \S+\s+)\Z")
_VALUE_FLAG = re.compile(r"--(?:value|body)[ =]")
_SQL_BEFORE = re.compile(r"(?i)\b(?:user|role|login|with|encrypted|options)\b")
_IS = re.compile(r"(?: (?:for|of|on) (?:[\w@.'-]{1,40} ){0,3}?[\w@.'-]{1,40})? (?:is|was|to)(?: now)?:? ")

_HELP_WORDS = frozenset({"TEXT", "STRING", "VALUE", "string", "flag", "option", "argument"})
_MIXED = re.compile(r"(?=.*[A-Za-z])(?=.*[0-9])(?![0-9]+-)[^(\[]{6,256}")


class _Name(NamedTuple):
    text: str
    start: int
    end: int
    before: str  # The start of its line.


def _read(text: str, at: int) -> tuple[list[Span], int]:
    name = _name_at(text, at)
    meaning = meaning_of(name.text)
    if meaning in NEVER_SECRET:
        return [], name.end
    if sign := _SIGN.match(text, name.end):
        values = _assigned(text, name, sign)
    else:
        values = _in_element(text, name) or _in_pair(text, name) or _after_space(text, name)
    secrets = [secret for value in values if (secret := _secret_part(text, name.text, value))]
    # A single harmless value is searched too, as it may hold a secret of its own.
    passed = values if len(values) > 1 else secrets
    return secrets, max([name.end, *(each.end for each in passed)])


def _name_at(text: str, at: int) -> _Name:
    earlier = text[max(0, at - _REACH) : at]
    start = at - _end_of(_NAME_PART, earlier[::-1], 0)
    if text[start - 1 : start + 1] == "\\t":
        start += 1
    if start == at and (kind := _KEY_KIND_BEFORE.search(earlier[-12:])):
        start -= len(kind[0])
    end = _end_of(_NAME_REST, text, at)
    return _Name(text[start:end], start, end, text[max(0, start - _REACH) : start].rpartition("\n")[2])


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def _secret_part(text: str, name: str, value: Span) -> Span | None:
    """The value without a scheme such as `Bearer`, if it is a secret."""
    scheme = _SCHEME.match(text, value.start, value.end)
    if scheme and meaning_of(name) is not Meaning.SECRET:
        value = value._replace(start=scheme.end())
    return value if is_secret(name, text[value.start : value.end]) else None


def _assigned(text: str, name: _Name, sign: re.Match[str]) -> list[Span]:
    """`name = value` and `name: value`, with any quoting."""
    at, colon = sign.end(), sign["sign"].strip(" \t*") == ":"
    if sign["sign"] == ":" and not sign["closed"] and name.before.endswith((":", "/")):
        return []  # This is a part of an ARN, or the user in a URL.
    if colon and name.before.rstrip("\"'").endswith(("? ", "case ")):
        return []  # This colon belongs to a conditional expression.
    if colon:
        at = _end_of(_TYPE, text, at)
        if meaning_of(name.text) is Meaning.SECRET and not _IS_CONDITION.match(name.before):
            at = _end_of(_VALUE_BELOW, text, at)
    if _OPEN_QUOTE.match(text, at):
        values = _quoted(text, at, name.before)
        return [] if values and _is_own_name(name.text, text[values[0].start : values[0].end]) else values
    if login := _LOGIN_TUPLE.match(text, at):
        return _quoted(text, login.end())
    if name.before.endswith(";") and (braced := _BRACED.match(text, at)):
        return [] if is_reference(braced[0]) else [Span(*braced.span(1))]
    if start := _LIST_START.match(text, at):
        return _quoted_list(text, start.end(), _COMMA)
    if sign["closed"] and (start := _OBJECT_START.match(text, at)):
        return _quoted_list(text, start.end(), _NEXT_FIELD)
    if colon and (block := _block(text, at, name)):
        return block
    if colon and _YAML_ITEM.match(text, at):
        return (
            _yaml_list(text, at) if meaning_of(name.text) is Meaning.SECRET and name.text != "secrets" else []
        )
    if sign["closed"] and colon and (number := _JSON_NUMBER.match(text, at)):
        is_amount = len(number[0]) < 3 and meaning_of(name.text) is not Meaning.SECRET
        return [] if is_amount else [Span(at, number.end(), sign["closed"])]
    if sign["sign"].strip() in (":=", "=>"):
        return []
    if name.text.lower().endswith("cookie") and (cookies := _COOKIES.match(text, at)):
        return [Span(at, cookies.end())] if is_secret(name.text, "word") else []
    return _bare(text, at, name, sign["sign"])


def _is_own_name(name: str, value: str) -> bool:
    """Whether a string names the secret, as in `API_KEY = "apiKey"` or `credentials: "AsyncCredentials"`."""
    if not value.isidentifier() or not is_words(value) or meaning_of(value) is None:
        return False
    if meaning_of(name) is not Meaning.SECRET and value[0].isupper():
        return True
    return "_" in words_of(value) and words_of(value) == words_of(name)


def _quoted(text: str, at: int, before: str = "") -> list[Span]:
    """The inside of the string that starts here. One that is not closed ends with its line."""
    opening = _OPEN_QUOTE.match(text, at)
    if not opening:
        return []
    quote, start = opening["quote"], opening.end()
    if before.count(quote) % 2 and _AFTER_STRING.match(text, start):
        return []  # The quote closes the string that holds the name, as in `input("Password: ")`.
    end = _closing(text, start, quote)
    template = opening["prefix"] == "f" or quote == "`"
    return [] if template and "{" in text[start:end] else [Span(start, end)]


def _closing(text: str, start: int, quote: str) -> int:
    at = start
    while (at := text.find(quote, at)) >= 0:
        slashes = at
        while slashes > start and text[slashes - 1] == "\\":
            slashes -= 1
        # Each level of quoting doubles the backslashes, so their number says which level a quote is on.
        if (at - slashes) % (2 * (quote.count("\\") + 1)):
            at += len(quote)
        elif quote == "'" and text.startswith("''", at):
            at += 2
        else:
            return at
    return _end_of(_LINE, text, start)


def _block(text: str, at: int, name: _Name) -> list[Span]:
    """The indented lines after YAML's `|` or `>`."""
    block = is_secret_name(name.text) and _BLOCK.match(text, at)
    return [Span(*block.span("value"))] if block else []


def _quoted_list(text: str, at: int, separator: re.Pattern[str]) -> list[Span]:
    values: list[Span] = []
    while found := _quoted(text, at):
        values += found
        if not (comma := separator.match(text, found[0].end)):
            break
        at = comma.end()
    return values


def _yaml_list(text: str, at: int) -> list[Span]:
    values = []
    while item := _YAML_ITEM.match(text, at):
        at = _end_of(_LINE, text, item.end())
        values += _quoted(text, item.end()) or [Span(item.end(), at)]
    return values


def _bare(text: str, at: int, name: _Name, sign: str) -> list[Span]:
    """A value without quotes. It is judged by its start, so that a harmless one is not read to its end."""
    if signed := _SIGNED_REQUEST.match(text, at):
        return [Span(*signed.span(1))]
    if meaning_of(name.text) is not Meaning.SECRET and (scheme := _SCHEME.match(text, at)):
        return _word(text, scheme.end(), _IN_TEXT, name)
    rest = _rest_of_line(text, at)
    line = Assignment(name.before, name.text, sign, rest)
    if sign == "=" and name.before.endswith(("?", "&", "#", "&amp;")):
        return _word(text, at, _IN_QUERY, name)
    if is_code(line) or is_public(rest) or is_reference(rest):
        return []
    if sign == "=":
        pattern = _IN_SETTING if line.is_variable_setting else _IN_TEXT
        return _word(text, at, _IN_CONNECTION if name.before.endswith(";") else pattern, name)
    if digits := _DIGIT_GROUPS.match(rest):
        is_count = len(digits[0]) < 3 or name.text.lower() == "pass"
        return (
            [] if is_count and meaning_of(name.text) is not Meaning.SECRET else [Span(at, at + digits.end())]
        )
    first, _, more = rest.partition(" #")[0].rstrip().partition(" ")
    if name.text.lower() == "pass" and first.lower().startswith("test"):
        return []  # This is a test report.
    if sign == "= " and name.text.isupper() and (first.isalpha() or "=" in first):
        return []  # The variable is set to nothing, and a command follows.
    if not _PLAIN_WORD.fullmatch(first):
        return _word(text, at, _IN_SETTING, name)
    # Plain words are a secret only if the name is a sure one, or stands where a setting stands.
    sure = meaning_of(name.text) is Meaning.SECRET
    if not more or first.endswith(","):
        return _word(text, at, _IN_SETTING, name) if sure or line.starts_line else []
    words = f"{first} {more}"
    if not sure or is_sentence(words):
        return []
    return [Span(at, at + len(words))] if line.starts_line else _word(text, at, _IN_SETTING, name)


def _rest_of_line(text: str, at: int) -> str:
    """The start of the line from here, up to the end of the JSON string that holds it, if one does."""
    rest = text[at : at + LONGEST_TESTED].partition("\n")[0]
    inside = _TO_END_OF_STRING.match(rest)
    return (inside[0] if inside else rest).rstrip()


def _word(text: str, at: int, pattern: re.Pattern[str], name: _Name) -> list[Span]:
    start = pattern.match(text, at, at + LONGEST_TESTED)
    if not start or start[0].startswith(("$(", "{{", "${{")):
        return []
    cut = start.end() > at + LONGEST_TESTED - 2
    word = start[0]
    # A bracket that closes something before the value is not a part of it.
    while (opener := _OPENERS.get(word[-1:])) and opener in name.before and opener not in word:
        word = word[:-1]
    if not is_secret(name.text, word):
        return []
    return [Span(at, _end_of(pattern, text, at) if cut else at + len(word))]


def _in_element(text: str, name: _Name) -> list[Span]:
    """`<name>value</name>`."""
    element = _TAG_BEFORE.search(name.before[-24:]) and _ELEMENT.match(text, name.end)
    return [Span(*element.span(element.lastindex or 0))] if element else []


def _in_pair(text: str, name: _Name) -> list[Span]:
    """`name: NAME` beside `value: ...`, `["NAME", "..."]` and `"--name", "..."`."""
    if _NAME_LABEL.search(name.before[-_LONGEST_NAME:]):
        return _value_beside(text, name)
    if name.text.startswith("--") and (item := _NEXT_ITEM.match(text, name.end)):
        in_list = name.before.endswith(("- ", "[", ", ", '- "', "- '"))
        return (_quoted(text, item.end()) or _word(text, item.end(), _IN_SETTING, name)) if in_list else []
    comma = _COMMA.match(text, name.end)
    if not comma or not name.before.endswith(("'", '"')):
        return []
    is_flag = name.text.startswith("-")
    values = _quoted(text, comma.end()) if is_flag or _CALL_BEFORE.search(name.before[-40:]) else []
    for start, end, _ in values:
        value = text[start : min(end, start + LONGEST_TESTED)]
        closed = text[end : end + 12].lstrip("\\\"' \r\n")[:1] in ("]", ")")
        if value.startswith("-") if is_flag else not closed or is_list_of_names(name.text, value):
            return []
    return values


def is_list_of_names(first: str, second: str) -> bool:
    """Whether two texts are names of fields, as `["password", "email"]` is, and not a name and its value."""
    if not (first.isidentifier() and second.isidentifier() and is_words(second)):
        return False
    if second.islower() and meaning_of(first) is not Meaning.SECRET:
        return True
    common = ("user", "name", "email", "id", "login", "role", "salt", "phone", "host", "url", "key", "scope")
    return second.lower().endswith(common) or "_" in second or meaning_of(second) is not None


def _value_beside(text: str, name: _Name) -> list[Span]:
    end = _RECORD_END.search(text, name.end, name.end + _REACH)
    label = _VALUE_LABEL.search(text, name.end, end.start() if end else name.end + _REACH)
    if not label:
        earliest = max(0, name.start - _REACH)
        record = _RECORD_START.match(text[earliest : name.start])
        label = _VALUE_LABEL.search(text, earliest + record.end(), name.start) if record else None
    if not label:
        # `<entry key="password">value</entry>`, or `<key>password</key><string>value</string>`.
        element = _ELEMENT.match(text, _end_of(_BEFORE_CONTENT, text, name.end))
        is_field = element and not _TAG_OF_PAGE.search(name.before)
        return [Span(*element.span(element.lastindex or 0))] if element and is_field else []
    at = label.end()
    if label[0].endswith(">"):
        element = _ELEMENT.match(text, at - 1)
        return [Span(*element.span(element.lastindex or 0))] if element else []
    if block := _block(text, at, name):
        return block
    if _OPEN_QUOTE.match(text, at):
        return _quoted(text, at)
    rest = _rest_of_line(text, at).partition(" #")[0].rstrip()
    if is_code(Assignment("", name.text, ": ", rest)):
        return []
    whole_line = label[0].endswith(": ") and " " in rest and not any(mark in rest for mark in ',}"')
    return [Span(at, at + len(rest))] if whole_line else _word(text, at, _IN_TEXT, name)


def _after_space(text: str, name: _Name) -> list[Span]:
    """`--name value`, SQL's `PASSWORD 'value'`, `ENV NAME value` and "the password is value"."""
    space = _SPACE.match(text, name.end)
    if not space:
        return []
    at, sure = space.end(), meaning_of(name.text) is Meaning.SECRET
    # In `secret set NAME --value ...`, the name is an argument of its own.
    value_flag = None if name.text.startswith("-") else _VALUE_FLAG.match(text, at)
    at = value_flag.end() if value_flag else at
    is_flag = name.text.startswith("-") and name.before[-1:] in ("", " ", "\t", '"', "'", "`", "[")
    if (
        is_flag
        or value_flag
        or (_SPACED_BEFORE.search(name.before[-80:]) and (not name.text.isalpha() or "login " in name.before))
    ):
        if _OPEN_QUOTE.match(text, at):
            return _quoted(text, at, name.before)
        values = _word(text, at, _IN_SETTING, name)
        word = text[at : values[0].end] if values else "-"
        # In a command's help, the flag is followed by its own name in capitals, or by a sentence.
        is_help = (word.isupper() and word.isidentifier() and meaning_of(word)) or word in _HELP_WORDS
        return [] if word.startswith("-") or is_help or (word.isalpha() and is_sentence(word)) else values
    if name.text == "requirepass":
        return _quoted(text, at) or _word(text, at, _IN_SETTING, name)
    if name.text.lower() == "password" and _OPEN_QUOTE.match(text, at):
        return (
            _quoted(text, at, name.before) if name.text.isupper() or _SQL_BEFORE.search(name.before) else []
        )
    verb = _IS.match(text, name.end)
    if not verb:
        return []
    at = verb.end()
    if _OPEN_QUOTE.match(text, at):
        return _quoted(text, at, name.before) if sure and text[at] != "`" else []
    values = _word(text, at, _IN_SETTING, name)
    word = text[at : values[0].end].rstrip(".,") if values else ""
    if word.replace("-", "").isdigit():
        is_value = len(word) >= 3 and (sure or name.text.lower() == "pin")
    else:
        is_value = looks_generated(word) or (sure and _MIXED.fullmatch(word) is not None)
    return [Span(at, at + len(word))] if is_value else []


FINDER = Finder(STEM, _read)
