"""What can go wrong with an identity, a signed object or a service."""

import logging

from hexgate.runtime import HexgateError

log = logging.getLogger("hexgate.identity")


class IdentityError(HexgateError):
    """Stored state cannot be read or written: the key, the credentials or a folder of attestations."""


class InvalidObjectError(HexgateError):
    """A protocol object is malformed, or is not what its signer signed."""


class ServiceError(HexgateError):
    """A service could not be reached, refused a request, or gave an answer that makes no sense.

    `status` is None unless the service answered with an error. `code` is the registry's name for that
    error. `wants_credentials` says that the answer carried `WWW-Authenticate`.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: object = None,
        retry_after: float = 0.0,
        wants_credentials: bool = False,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.retry_after = retry_after
        self.wants_credentials = wants_credentials


def log_failure(what: str, error: Exception) -> None:
    """Log a failure, with a traceback only if it is not one that Hexgate raises on purpose."""
    # The text may quote a file's name, and the log may be a terminal.
    text = str(error) if str(error).isprintable() else ascii(str(error))
    log.warning("%s: %s", what, text, exc_info=None if isinstance(error, HexgateError) else error)
