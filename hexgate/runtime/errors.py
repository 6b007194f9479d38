"""The root of Hexgate's errors. A refused call is a value, never one of these."""


class HexgateError(Exception):
    """Anything that Hexgate raises on purpose."""


class UsageError(HexgateError, ValueError):
    """Hexgate was given arguments or settings that it cannot honour."""
