"""What an application may set on a gate."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from hexgate.integrity.monitor import IntegrityOptions
from hexgate.runtime import UsageError

if TYPE_CHECKING:
    from hexgate.approvals import ApprovalRequest
    from hexgate.audit.exporting import ExportFunction
    from hexgate.enforcer.control import KeySetting, StoreSetting
    from hexgate.gate.guards import GuardFunction
    from hexgate.gate.lookups import LookupSetting
    from hexgate.gate.sources import PolicySetting
    from hexgate.identity import TrustChecker
    from hexgate.runtime import Decision


class GateOptions(IntegrityOptions, total=False):
    policy: PolicySetting
    api_key: str | None
    approval_handler: Callable[[Decision], Any] | None
    on_approval_request: Callable[[ApprovalRequest], Any] | None
    guards: Iterable[GuardFunction] | None
    lookups: LookupSetting | None
    lookup_timeout: float
    exporter: ExportFunction | None
    store: StoreSetting
    signing_key: KeySetting
    trust: TrustChecker | None
    shadow: bool
    hide_forbidden_tools: bool


def check_options(options: Mapping[str, Any]) -> None:
    if unknown := options.keys() - GateOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    for name in ("approval_handler", "on_approval_request", "exporter"):
        if options.get(name) is not None and not callable(options[name]):
            raise UsageError(f"{name} must be a function")
    for name in ("shadow", "hide_forbidden_tools"):
        if not isinstance(options.get(name, False), bool):
            raise UsageError(f"{name} must be True or False")
