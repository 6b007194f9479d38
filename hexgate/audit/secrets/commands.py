"""Passwords that are known by their place among a command's arguments."""

import re
from collections.abc import Iterator, Sequence

from hexgate.audit.secrets.finder import Finder, Span
from hexgate.audit.secrets.names import is_secret
from hexgate.audit.secrets.values import is_reference, looks_generated

# A short flag means something else to each program. `login` covers `docker login`, `az login` and the like.
_PASSWORD_FLAGS = {
    **dict.fromkeys(("sshpass", "login", "mongo", "mongosh", "mongodump", "mongorestore"), ("-p",)),
    **dict.fromkeys(("sqlcmd", "bcp", "mosquitto_pub", "mosquitto_sub", "ipmitool", "zip", "unzip"), ("-P",)),
    **dict.fromkeys(("ldapsearch", "ldapadd", "ldapmodify", "ldapdelete", "ldapwhoami"), ("-w",)),
    "redis-cli": ("-a",),
    "ssh-keygen": ("-N", "-P"),
    "openssl": ("-k",),
    "ConvertTo-SecureString": ("-String",),
}
# These take `-pSECRET` only. After `-p` and a space comes the name of a database.
_JOINED_ONLY = ("mysql", "mysqldump", "mysqladmin", "mysqlimport", "mariadb", "mariadb-dump", "7z")
_LOGIN_FLAGS = {
    "curl": ("-u", "-U", "--user", "--proxy-user"),
    "http": ("-a",),
    "https": ("-a",),
    "smbclient": ("-U", "--user"),
}
_PROGRAMS = frozenset({*_PASSWORD_FLAGS, *_JOINED_ONLY, *_LOGIN_FLAGS})
_PASSWORD_VERBS = {("redis-cli", "auth"), ("mysqladmin", "password")}
_CURL_FLAGS = re.compile(r"-[sSfLkvi]+u")
_QUOTED = r"""(?:'[^'\n]*+'|"(?:[^"\\\n]|\\.)*+"|\\"[^"\n]*?\\")"""
_SHELL_WORD = re.compile(
    rf"""(?x)(?:[ \t]|\\{{1,2}}\r?\n|(?<=["']),\s*+)*+
    (?P<word>(?P<lead>-\w|[\w.@-]++[:=])?(?P<quoted>{_QUOTED}) | (?:[^\s"'`|;&\\]|&(?=\w)|\\[^\s"])++)"""
)
_PROGRAM = re.compile(r"""([\w.-]+)(?:\\?["'](?=,))?""")
_PIPED = re.compile(
    r"""(?x)(?:echo|printf)\ (?:-n\ |['"]?%s['"]?\ )?(?:'([^'\n]{1,512})'|"([^"\n]{1,512})"|([^\s|]{1,512}))\ ?\|
    (?:[^|\n]{0,200}?--(?:password-stdin|with-token|passphrase-fd)|\ ?(?:sudo\ -S|(?:sudo\ )?chpasswd))"""
)


def secret_arguments(words: Sequence[object]) -> Iterator[tuple[int, int]]:
    """For each secret in a command's words, the index of its word and the offset where it starts."""
    program = flag = ""
    for index, word in enumerate(words):
        if not isinstance(word, str):
            word = f"{word:d}" if type(word) is int and word.bit_length() < 64 else ""
        offset = _secret_offset(program, flag, word)
        if offset is not None and word[offset:] and not is_reference(word[offset:]):
            yield index, offset
            # The rest of an sshpass command is another command, to which `-p` is a port.
            program, flag = "" if program in ("sshpass", "ConvertTo-SecureString") else program, ""
        elif word.startswith("-") or (program, word.lower()) in _PASSWORD_VERBS:
            flag = word
        else:
            name = word.rpartition("/")[2].removesuffix(".exe")
            # A known name after a flag is that flag's value, as in `mysql -h mongo`.
            if name in _PROGRAMS and not (program and (flag or "://" in word)):
                program = name
            elif name in ("ssh", "scp", "sftp") or (program == "login" and name.isalpha() and not flag):
                # Another command starts here, or `login` was a word in a sentence.
                program = ""
            flag = ""


def _secret_offset(program: str, flag: str, word: str) -> int | None:
    password_flags, login_flags = _PASSWORD_FLAGS.get(program, ()), _LOGIN_FLAGS.get(program, ())
    if program == "curl" and flag in ("-b", "--cookie"):
        return 0 if "=" in word else None  # Without `=` it names a file.
    if program == "ConvertTo-SecureString" and not flag and not word.startswith(("-", "$")):
        return 0
    if flag in password_flags or (program, flag.lower()) in _PASSWORD_VERBS:
        return None if word.startswith("--") else 0
    if flag in login_flags or (program == "curl" and _CURL_FLAGS.fullmatch(flag)):
        return _after_user(word.replace("%", ":") if program == "smbclient" else word, 0)
    if not word.startswith("-"):
        if program == "openssl" and word.startswith("pass:"):
            return len("pass:")
        return 0 if len(flag) > 2 and "=" not in flag and is_secret(flag, word) else None
    if word[:2] in (("-p",) if program in _JOINED_ONLY else password_flags) and program != "openssl":
        return 2 if len(word) > 2 else None
    name, equals, _ = word.partition("=")
    if equals and name in login_flags:
        return _after_user(word, len(name) + 1)
    if word[:2] in login_flags:
        return _after_user(word, 2)
    return len(name) + 1 if equals and is_secret(name, word[len(name) + 1 :]) else None


def _after_user(word: str, start: int) -> int | None:
    user, colon, password = word[start:].partition(":")
    if colon and not password and looks_generated(user):
        # Some services take a key as the user name, with no password.
        return start
    return start + len(user) + 1 if colon else None


def _command(text: str, at: int, *, nested: bool = False) -> tuple[list[Span], int]:
    program = _PROGRAM.match(text, at)
    if not program:
        return [], at
    words, ends, spans, at = [program[1]], [program.end()], [], program.end()
    while found := _SHELL_WORD.match(text, at):
        word, at = found["word"], found.end()
        closing = (2 if found["quoted"][0] == "\\" else 1) if found["quoted"] else 0
        if closing:
            word = (found["lead"] or "") + found["quoted"][closing:-closing]
            # A quoted word can be a whole command, as in `sh -c "mysql -pSECRET"`.
            spans += [] if nested else _commands_within(word, at - closing - len(word))
        words.append(word)
        ends.append(at - closing)
    for index, offset in secret_arguments(words):
        # A long flag is left to the reader of names, which can tell a value from the next word of a sentence.
        if offset or not words[index - 1].startswith("--") or words[index - 1] in _LOGIN_FLAGS["curl"]:
            spans.append(Span(ends[index] - len(words[index]) + offset, ends[index]))
    return spans, at


def _commands_within(word: str, start: int) -> list[Span]:
    spans, at = [], 0
    while found := _PROGRAM_NAME.search(word, at):
        more, at = _command(word, found.start(), nested=True)
        spans += [Span(start + each.start, start + each.end) for each in more]
    return spans


def _piped(text: str, at: int) -> tuple[list[Span], int]:
    """What `echo` sends to a program that reads a password from its input."""
    found = _PIPED.match(text, at)
    if not found or not found.lastindex or is_reference(found[found.lastindex]):
        return [], at
    return [Span(*found.span(found.lastindex))], found.end()


_ANY_PROGRAM = rf"""\b(?:{"|".join(sorted(_PROGRAMS))})(?:\.exe)?(?:[ \t]|\\?["'],)"""
_PROGRAM_NAME = re.compile(_ANY_PROGRAM)
FINDERS = (
    Finder(_ANY_PROGRAM, _command),
    Finder(r"\b(?:echo|printf) ", _piped),
)
