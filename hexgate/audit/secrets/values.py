"""What a value looks like, apart from its name."""

import re

# Longer values are never references or words, so no test here reads further.
LONGEST_TESTED = 256

_REFERENCE = re.compile(
    r"""(?x)
    \$\{[\w.]+(?::?[-?]|:?\?[^}]*)?\} | \$\(.*\) | \$?\{\{.*\}\} | [#]?\{[A-Za-z_][\w.()\[\]'"!]*\} | \{\}
    | \$(?:[A-Z][A-Z_]+[0-9]?|[a-z]+(?:_[a-z]+)+|[0-9]|env:\w+|(?i:pass|password|token|secret|key|apikey|pw|pwd))
    | %[sv] | %\(\w+\)s | %[A-Z_]+% | <[A-Za-z/|][A-Za-z_ |/-]*> | <%.*%>
    | \*{3,} | \.{3} | \[(?:masked|(?i:redacted|filtered|hidden))\]
    """
)
_PUBLIC = re.compile(
    r"""(?x)
    (?:ssh-(?:rsa|dss|ed25519)|ecdsa-sha2-\w+)\ AAAA[\w+/=]+(?:\ \S+)?\s* | did:[a-z]+:[\w.:%-]+ | pk_(?:live|test)_\w+
    | -----BEGIN\ (?P<kind>(?:[A-Z]+\ )?PUBLIC\ KEY|CERTIFICATE)-----[\w\s+/=]+-----END\ (?P=kind)-----\s*
    | arn:aws[\w:/.@-]+ | projects/[\w-]+/(?:secrets|locations)/[\w/-]+
    | (?:~|\.\.?|/(?:home|etc|run|var|usr|tmp|opt|srv|mnt|root|app|work|workspace|Users))(?:/[\w.-]+)+/?
    """
)
_WORD = re.compile(r"[A-Z]?[a-z]{1,15}(?:[A-Z][a-z]{2,15}){0,5}|[A-Z]{1,12}|[A-Za-z]?[0-9]{0,8}")
_SEPARATOR = re.compile(r"[-_./:#]")
_GENERATED = re.compile(r"[\w+/=.:~!#$%^&*@-]{16,}", re.ASCII)
_IDENTIFIER = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|0x[0-9a-f]{40}|[0-9T:.+Z-]+", re.I)


def is_reference(value: str) -> bool:
    """Whether this stands in for a value, as `${PASSWORD}`, `{{ token }}` and `<your key>` do."""
    return len(value) <= LONGEST_TESTED and _REFERENCE.fullmatch(value) is not None


def is_public(value: str) -> bool:
    """Whether this is a public key, a certificate, or the place where a secret is kept."""
    return _PUBLIC.fullmatch(value) is not None


def is_words(value: str) -> bool:
    """Whether this is made of words and short numbers, as `learn-pipeline-2025` is."""
    return len(value) <= LONGEST_TESTED and all(map(_WORD.fullmatch, _SEPARATOR.split(value)))


def looks_generated(value: str) -> bool:
    """Whether this is long and random, and is not a UUID, an account address, a number or a URL."""
    value = value[:LONGEST_TESTED]
    return (
        _GENERATED.fullmatch(value) is not None
        and not _IDENTIFIER.fullmatch(value)
        and "://" not in value
        and not is_words(value)
    )
