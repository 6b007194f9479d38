"""How Open Entity writes JSON, times, hashes and identifiers."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NoReturn, TypeGuard

import rfc8785

from hexgate.identity.errors import IdentityError, InvalidObjectError

SPEC = "openentity/1.0"
DAY = 86_400
CLOCK_SKEW = 60
MAX_DEPTH = 64
MAX_DID_LENGTH = 512
MAX_FILE_BYTES = 1 << 20

Json = dict[str, Any]
Clock = Callable[[], float]

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", re.ASCII)
_DID = re.compile(r"did:[a-z0-9]+:[A-Za-z0-9._:%-]+")


def is_did(text: object) -> TypeGuard[str]:
    return isinstance(text, str) and len(text) <= MAX_DID_LENGTH and _DID.fullmatch(text) is not None


def normal_did(did: str) -> str:
    """The form in which DIDs are compared. Only addresses and host names are free of case."""
    if did.startswith("did:pkh:"):
        return did.lower()
    if did.startswith("did:web:"):
        host, colon, path = did.removeprefix("did:web:").partition(":")
        return f"did:web:{host.lower()}{colon}{path}"
    return did


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_timestamp(text: object) -> float:
    if not isinstance(text, str) or not _TIMESTAMP.fullmatch(text):
        raise InvalidObjectError("a time is not in the form YYYY-MM-DDTHH:MM:SSZ")
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise InvalidObjectError(f"{text} is not a time") from None


def digest(value: Mapping[str, Any]) -> bytes:
    """SHA-256 of the RFC 8785 form."""
    try:
        return hashlib.sha256(rfc8785.dumps(value)).digest()
    except (ValueError, RecursionError):
        raise InvalidObjectError("it has no canonical form") from None


def parse_object(content: bytes) -> Json:
    """A JSON object, with or without a BOM, that has no repeated key and only one reading."""
    try:
        value = json.loads(content, object_pairs_hook=_without_repeats, parse_constant=_refuse_constant)
    except RecursionError:
        raise InvalidObjectError(f"it nests deeper than {MAX_DEPTH} levels") from None
    except ValueError:
        raise InvalidObjectError("it is not valid JSON") from None
    if not isinstance(value, dict):
        raise InvalidObjectError("it is not a JSON object")
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        level = [item for item in inner if isinstance(item, dict | list)]
        if not level:
            return value
    raise InvalidObjectError(f"it nests deeper than {MAX_DEPTH} levels")


def read_file(path: Path) -> bytes | None:
    """The content of a small file, or None if there is no such file."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise IdentityError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > MAX_FILE_BYTES:
        raise IdentityError(f"cannot read {path}: it is larger than {MAX_FILE_BYTES} bytes")
    return content


def read_object(path: Path) -> Json | None:
    """The object in a file, or None if there is no such file. A damaged file is an error."""
    content = read_file(path)
    try:
        return None if content is None else parse_object(content)
    except InvalidObjectError as error:
        raise IdentityError(f"cannot read {path}: {error}") from None


def file_form(value: Json) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    value = dict(pairs)
    if len(value) != len(pairs):
        raise InvalidObjectError("it repeats a key")
    return value


def _refuse_constant(name: str) -> NoReturn:
    raise InvalidObjectError(f"{name} is not JSON")
