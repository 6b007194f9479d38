"""Moltbot Den's API keys, in the file that the vendor's plugin also reads."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from hexgate.identity.errors import IdentityError
from hexgate.identity.home import state_path, writing
from hexgate.identity.wire import Json, file_form, read_object
from hexgate.runtime import UsageError
from hexgate.runtime.home import write_private
from hexgate.runtime.settings import setting

PUBLIC_DEN = "https://api.moltbotden.com"
VERSION = 1


def is_api_key(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(r"[!-~]{1,4096}", text) is not None


def environment_key(variable: str = "MOLTBOTDEN_API_KEY") -> str | None:
    key = setting(variable).strip()
    if key and not is_api_key(key):
        raise UsageError(f"{variable} holds characters that an API key cannot")
    return key or None


class Credentials:
    """The entry of one app at one Den. A key is never offered to a Den other than the one that issued it."""

    def __init__(self, app_name: str, den_url: str) -> None:
        self.path = state_path("moltbotden", ".json")
        self._public = den_url == PUBLIC_DEN
        self._name = app_name if self._public else f"{app_name}@{den_url}"

    def read(self) -> Json:
        """Any of `agent_id`, `api_key` and `bound`. A damaged file is an error, not an empty one."""
        return self._entry(self._load())

    @contextmanager
    def editing(self) -> Iterator[Json]:
        """The entry, locked against other processes, and written back whole if it was changed."""
        with writing(self.path):
            content = self._load()
            entry = self._entry(content)
            yield entry
            if entry != self._entry(content):
                agents = content.get("agents", {}) | {self._name: entry}
                write_private(self.path, file_form(content | {"version": VERSION, "agents": agents}))

    def _load(self) -> Json:
        content = read_object(self.path) or {}
        if content.get("version", VERSION) != VERSION:
            raise IdentityError(f"{self.path} is in a format newer than version {VERSION}; upgrade Hexgate")
        agents = content.get("agents", {})
        if not isinstance(agents, dict) or not all(isinstance(entry, dict) for entry in agents.values()):
            raise IdentityError(f"cannot read {self.path}: `agents` must map names to objects")
        return content

    def _entry(self, content: Json) -> Json:
        # The vendor's earlier layout has one agent, for every app, at the top level.
        earlier = {name: content[name] for name in ("agent_id", "api_key") if name in content}
        return dict(content.get("agents", {}).get(self._name, earlier if self._public else {}))
