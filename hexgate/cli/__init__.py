"""The `hexgate` command. Each module here holds one command, which prints and decides nothing."""

from hexgate.cli.shell import main

__all__ = ["main"]
