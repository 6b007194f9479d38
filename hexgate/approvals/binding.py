"""Ties a grant to one exact call, and keeps what is needed to make that call again.

A call that holds a secret is bound and kept under the signing key, so the store alone neither reveals the
secret nor allows guessing at it. Any other call needs no key, and any host can take it up.
"""

import base64
import hashlib
import json
from typing import Any

from hexgate.runtime import Call
from hexgate.signing import SigningKey

_PLAIN, _ENCRYPTED = "1:json:", "1:aes-gcm:"


def fingerprint(call: Call, app: str, key: SigningKey | None) -> str:
    """Equal only for the same application, user, session, agent, tool and arguments."""
    bound = (app, call.caller.user_id, call.caller.session_id, call.agent, call.tool, call.route, call.args)
    text = json.dumps(bound, sort_keys=True, default=repr).encode()
    return key.tag(b"call " + text) if key else hashlib.sha256(text).hexdigest()


def pack(replay: Any, key: SigningKey | None) -> str:
    text = json.dumps(replay, default=repr)
    return _ENCRYPTED + base64.b64encode(key.encrypt(text.encode())).decode() if key else _PLAIN + text


def unpack(packed: str, key: SigningKey) -> Any:
    if packed.startswith(_ENCRYPTED):
        return json.loads(key.decrypt(base64.b64decode(packed.removeprefix(_ENCRYPTED))))
    return json.loads(packed.removeprefix(_PLAIN))
