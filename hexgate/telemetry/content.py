"""Which attributes may leave the process."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from itertools import repeat
from typing import Any

from hexgate.policy import PolicySet

Mask = Callable[[Any, Collection[str], Collection[str]], Any]

MAX_SECRETS = 32
_MAX_TRACES = 100_000
_MASK = "[masked]"

# The agent framework's spans keep only these, so an attribute that a later release adds cannot leak.
_HARMLESS = r"""(?x)
    hexgate\..* | metadata | tag\.tags | (user|session|tool|graph\.node)\.id | (agent|tool)\.(name|description)
    | openinference\.span\.kind | (error|exception)\.type | exception\.escaped | code\.function\.name
    | llm\.(model_name|provider|system|finish_reason|token_count\..*)
    | gcp\.vertex\.agent\.(event_id|invocation_id|session_id|associated_event_ids)
    | gcp\.mcp\.server\.destination\.id | mcp\.protocol\.version | http\.(request\.method|response\.status_code)
    | gen_ai\.(
        system | (operation|provider|workflow)\.name | conversation\.id | agent\.(id|name|description|version)
        | tool\.(name|type|description|call\.id) | request\.model | response\.(id|model|finish_reasons)
        | compaction\.(trigger|summarizer_type|result_event_id)
    )"""
# Other libraries' spans also keep these, which say where a request went and how it ended, but not what it held.
_OPERATIONAL = r"""(?x)
    (server|client|network\.(peer|local))\.(address|port) | network\.(transport|type|protocol\.(name|version))
    | net\.(transport|(peer|host)\.(name|ip|port)) | peer\.service | url\.(scheme|template) | user_agent\.original
    | http\.(method|status_code|route|scheme|host|flavor|request\.resend_count|(request|response)\.(body\.)?size)
    | db\.(system(\.name)?|name|namespace|operation(\.name|\.batch\.size)?|collection\.name|sql\.table)
    | db\.response\.(status_code|returned_rows) | rpc\.(system(\.name)?|service|method|(grpc|response)\.status_code)
    | messaging\.(system|operation(\.name|\.type)?|destination\.name|message\.id|batch\.message_count)
    | code\.(function|namespace|filepath|lineno|file\.path|line\.number) | thread\.(id|name)
    | cloud\.(provider|region) | aws\.(region|request_id) | mcp\.(method\.name|session\.id)
    | (embedding|reranker)\.model_name | reranker\.top_k | gen_ai\.(data_source\.id|output\.type)
    | (input|output)\.mime_type
    """
# A number can be a payload too, such as an amount. Other libraries' spans keep only these.
_MEASURES = r"""(?x)
    gen_ai\.usage\..* | llm\.(usage|cost)\..*
    | gen_ai\.request\.(max_tokens|temperature|top_[pk]|(frequency|presence)_penalty|seed|choice\.count)
    """
# The framework's spans keep every number except for these.
_NUMERIC_PAYLOAD = r"(input|output)\.value|gen_ai\.tool\.call\.(arguments|result).*|content|message"
# ADK's own trace viewer parses these, and expects what ADK writes when it leaves content out.
_EMPTIED = re.compile(r"gcp\.vertex\.agent\.(llm_request|llm_response|tool_call_args|tool_response|data)")

_redacted: frozenset[str] = frozenset()


def note_redactions(policy: PolicySet) -> None:
    """Mask what this policy's rules redact. A span does not say which rule it is under, so all apply to all."""
    global _redacted
    rules = [
        rule for role in policy.tree.roles.values() for rule in (*role.rules.values(), role.default) if rule
    ]
    _redacted |= {path.rpartition(".")[2] for rule in rules for tier in rule.tiers for path in tier.redact}


class Content:
    """Leaves payloads out or, with `keep_masked`, masks them.

    `mask` takes a JSON value, names to redact and secrets to find in any text. A secret that one part of a
    trace gives away by its name is masked in the rest, since a result or an error may repeat it bare.
    """

    def __init__(self, mask: Mask, *, keep_masked: bool) -> None:
        self._mask = mask
        self.keep_masked = keep_masked
        self._short = lru_cache(maxsize=2048)(lambda text: mask(text, (), ()))
        self._secrets: dict[int, frozenset[str]] = {}
        self._lock = threading.Lock()

    def remember(self, trace: int, value: Any) -> None:
        if not self.keep_masked:
            return
        value = _unfolded(value)
        if found := frozenset(_removed(value, self._mask(value, _redacted, ()))):
            with self._lock:
                if len(self._secrets) >= _MAX_TRACES:
                    del self._secrets[next(iter(self._secrets))]
                self._secrets[trace] = found.union(self._secrets.get(trace, ()))

    def forget(self, trace: int) -> None:
        with self._lock:
            self._secrets.pop(trace, None)

    def attributes(
        self, attributes: Mapping[str, Any] | None, trace: int, *, framework: bool
    ) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        if self.keep_masked and attributes:
            self.remember(trace, [value for key, value in attributes.items() if _is_payload(key, framework)])
        for key, value in (attributes or {}).items():
            if isinstance(value, int | float) and _is_measure(key, framework):
                kept[key] = value
            elif not _is_payload(key, framework):
                kept[key] = self.name(value) if isinstance(value, str) else self._masked(value, ())
            elif (payload := self.payload(value, trace)) is not None:
                # The attribute's own name can say that it is a secret, as `http.request.header.cookie` does.
                kept[key] = _MASK if _MASK in self._mask({key: payload}, _redacted, ()).values() else payload
            elif _EMPTIED.fullmatch(key):
                kept[key] = "{}"
        return kept

    def name(self, text: str) -> str:
        """Text that is meant to be harmless, but which a model or a user may have chosen."""
        masked: str = self._short(text) if len(text) < 256 else self._mask(text, (), ())
        return masked

    def payload(self, value: Any, trace: int) -> Any:
        """None if it must be left out."""
        secrets = self._secrets.get(trace, ())
        if not self.keep_masked or len(secrets) > MAX_SECRETS:
            return None
        if not isinstance(value, str):
            return self._masked(value, secrets)
        masked = self._mask(_unfolded(value), _redacted, secrets)
        return masked if isinstance(masked, str) else json.dumps(masked, ensure_ascii=False)

    def _masked(self, value: Any, secrets: Collection[str]) -> Any:
        masked = self._mask(value, _redacted, secrets)
        return tuple(masked) if isinstance(masked, list) else masked


def _removed(value: Any, masked: Any) -> Iterator[str]:
    """The texts and numbers of `value` that masking replaced whole."""
    if isinstance(value, dict | list | tuple):
        items, kept = (list(each.values()) if isinstance(each, dict) else each for each in (value, masked))
        for item, left in zip(items, repeat(_MASK) if masked == _MASK else kept, strict=False):
            yield from _removed(item, left)
    elif masked == _MASK != value and type(value) in (str, int):
        yield str(value)


@lru_cache(maxsize=4096)
def _is_payload(key: str, framework: bool) -> bool:
    return not re.fullmatch(_HARMLESS, key) and (framework or not re.fullmatch(_OPERATIONAL, key))


@lru_cache(maxsize=4096)
def _is_measure(key: str, framework: bool) -> bool:
    if framework:
        return not re.fullmatch(_NUMERIC_PAYLOAD, key)
    return not _is_payload(key, framework) or bool(re.fullmatch(_MEASURES, key))


def _unfolded(value: Any) -> Any:
    """`value` with the JSON inside its strings parsed, so that secrets are found by name there too."""
    if isinstance(value, dict):
        return {key: _unfolded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unfolded(item) for item in value]
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return _unfolded(json.loads(value))
        except ValueError:
            # JSON that a length limit has cut cannot be masked by name.
            return "[cut]" if value.startswith(('{"', '[{"')) else value
    return value
