"""The one definition of a tool that returned, and has failed."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

_ERROR_FIELDS = ("error", "isError", "is_error", "error_message")
_FAILED_STATUSES = ("error", "failed", "failure")
_SUCCESS_FLAGS = ("success", "ok")
_EXIT_CODES = ("returncode", "exit_code")
_TELLING = frozenset((*_ERROR_FIELDS, "status", *_SUCCESS_FLAGS, *_EXIT_CODES))


def reports_failure(result: Any) -> bool:
    """Whether a tool that returned this has failed. These are the ways of ADK's tools, of MCP and of most APIs."""
    if isinstance(result, dict | Mapping):
        fields = {name: result[name] for name in _TELLING.intersection(result)}
    elif hasattr(type(result), "__pydantic_fields__") or dataclasses.is_dataclass(result):
        fields = {name: getattr(result, name, None) for name in _TELLING}
    else:
        return False
    if not fields:
        return False
    status = getattr(fields.get("status"), "value", fields.get("status"))
    return (
        any(_is_true(fields.get(name)) for name in _ERROR_FIELDS)
        or (isinstance(status, str) and status.lower() in _FAILED_STATUSES)
        or any(fields.get(name) is False for name in _SUCCESS_FLAGS)
        or any(type(fields.get(name)) is int and fields[name] != 0 for name in _EXIT_CODES)
    )


def _is_true(value: Any) -> bool:
    # An array has no truth value, and under such a name it is data, such as the error of a fit.
    with contextlib.suppress(Exception):
        return bool(value) and not callable(value)
    return False
