"""A policy as it travels from the server to a runner. Nothing here reads a clock, a file or a socket."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any

from hexgate.policy import PolicySet
from hexgate.policy.faults import Source
from hexgate.policy.load.loader import compile_sources
from hexgate.runtime import HexgateError
from hexgate.signing import PublicKey, SignatureError, SigningKey, sign_statement, verify_statement

FORMAT = 1
_KIND = "policy"


class PolicyUnavailableError(HexgateError):
    """There is no policy from the server that is genuine and recent enough, so nothing may run."""


@dataclass(frozen=True, slots=True)
class Publication:
    """`version` rises with each change. `issued` is when the server last vouched that it was the current one.

    `files` holds each file's name and text, and with `folder` each file is one role.
    """

    agent: str
    version: int
    issued: int
    folder: bool
    files: tuple[tuple[str, str], ...]

    @property
    def etag(self) -> str:
        return f'W/"{self.version}"'

    def compile(self) -> PolicySet:
        return compile_sources([Source(*file) for file in self.files], role_per_file=self.folder)

    def signed(self, key: SigningKey) -> dict[str, Any]:
        return sign_statement(key, _KIND, {"v": FORMAT, **asdict(self)})

    @classmethod
    def verified(cls, statement: object, agent: str, pinned: Collection[PublicKey]) -> Publication:
        """Raises `SignatureError` unless a pinned key signed this, for this agent."""
        fields = verify_statement(statement, _KIND, pinned)
        if fields["v"] != FORMAT:
            raise SignatureError(f"it has format {fields['v']}, from a newer Hexgate; upgrade this one")
        if fields["agent"] != agent:
            raise SignatureError(f"it was signed for the agent {fields['agent']!r}")
        files = tuple((name, text) for name, text in fields["files"])
        return cls(agent, fields["version"], fields["issued"], fields["folder"], files)
