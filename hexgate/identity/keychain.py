"""The seed's place in the OS keychain. Only a keychain that answers can say that the seed is absent."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from hexgate.identity.background import Job
from hexgate.identity.errors import IdentityError
from hexgate.identity.home import qualified
from hexgate.runtime.settings import setting

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

SERVICE = "openentity"
TIMEOUT = 30.0

T = TypeVar("T")


def enabled() -> bool:
    return setting("OPENENTITY_KEYCHAIN").strip().lower() != "off"


def read() -> str | None:
    account = qualified("identity")
    return _ask(lambda: next(filter(None, (b.get_password(SERVICE, account) for b in _backends())), None))


def store(secret: str) -> bool:
    """Whether the keychain now holds `secret`. False means that this machine has no keychain."""
    account = qualified("identity")

    def put() -> None:
        for backend in _backends()[:1]:
            backend.set_password(SERVICE, account, secret)

    _ask(put)
    return read() == secret


def _backends() -> list[KeyringBackend]:
    import keyring
    from keyring.backend import SchemeSelectable
    from keyring.backends.chainer import ChainerBackend

    chosen = keyring.get_keyring()
    backends = chosen.backends if isinstance(chosen, ChainerBackend) else [chosen]
    # On Linux the vendor's tools file the item under `account`, where keyring would look under `username`.
    schemes = {"default": {"service": "service", "username": "account"}}
    # `with_properties` copies, so the host's own keyring is left as it was.
    return [
        backend.with_properties(scheme="default", schemes=schemes)
        if issubclass(type(backend), SchemeSelectable)
        else backend
        for backend in backends
    ]


def _ask(question: Callable[[], T]) -> T | None:
    if not enabled():
        return None
    from keyring.errors import NoKeyringError

    try:
        return Job("hexgate-keychain", question).future.result(TIMEOUT)
    except NoKeyringError:
        return None
    except Exception as error:  # Backends raise their own types, and any of them may be hiding a key.
        raise IdentityError(
            f"the keychain is locked or did not answer ({type(error).__name__}); "
            "unlock it, or set OPENENTITY_KEYCHAIN=off to use the key file only"
        ) from error
