"""Ties a grant to one exact call, and keeps what is needed to make that call again.

A call that holds a secret is bound and kept under the signing key, so the store alone neither reveals the
secret nor allows guessing at it. Any other call needs no key, and any host can take it up.
"""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from hexgate.runtime import Call
from hexgate.runtime.plain import plain
from hexgate.runtime.tenants import within
from hexgate.signing import SigningKey

_PLAIN, _ENCRYPTED = "1:json:", "1:aes-gcm:"
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def canonical(call: Call, app: str, sent: Mapping[str, Any]) -> bytes:
    """Equal only for the same tenant, application, user, session, agent, tool and arguments.

    An object with no plain form may print the same whatever it holds, as a `SecretStr` does. A call that has
    one is bound to what was `sent` as well.
    """
    opaque: list[str] = []

    def describe(value: object) -> None:
        opaque.append(_ADDRESS.sub("", repr(value)))

    bound = (app, call.caller.user_id, call.caller.session_id, call.agent, call.tool, call.route, call.args)
    text = json.dumps(within(call.caller.tenant, bound), sort_keys=True, default=describe)
    if opaque:
        text += json.dumps(plain(sent), sort_keys=True, default=describe) + json.dumps(opaque)
    return text.encode()


def fingerprint(canonical: bytes, key: SigningKey | None) -> str:
    return key.tag(b"call " + canonical) if key else hashlib.sha256(canonical).hexdigest()


def pack(replay: Any, key: SigningKey | None) -> str:
    text = json.dumps(replay, default=_readable)
    return _ENCRYPTED + base64.b64encode(key.encrypt(text.encode())).decode() if key else _PLAIN + text


def _readable(value: Any) -> Any:
    """An approver must be able to read a `SecretStr`, and a call that has one is packed under the key."""
    return value.get_secret_value() if hasattr(type(value), "get_secret_value") else repr(value)


def unpack(packed: str, key: SigningKey) -> Any:
    if packed.startswith(_ENCRYPTED):
        return json.loads(key.decrypt(base64.b64decode(packed.removeprefix(_ENCRYPTED))))
    return json.loads(packed.removeprefix(_PLAIN))
