"""The policies in the server's folder, found as a runner finds them, and their signed publication."""

from __future__ import annotations

import logging
import re
import threading
import time
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import orjson

from hexgate.analysis.matrix import matrix
from hexgate.enforcer.control import Control
from hexgate.gate.sources import file_stamp
from hexgate.identity.transport import MAX_ANSWER_BYTES
from hexgate.policy import PolicyError, PolicySet, load_policy_set
from hexgate.policy.load.discovery import configured_policy, conventional_policy
from hexgate.remote.signed_policy import PolicyUnavailableError, Publication
from hexgate.runtime import UsageError
from hexgate.runtime.home import home_path, make_home
from hexgate.runtime.settings import setting
from hexgate.server import publication_sql
from hexgate.signing import SignatureError, SigningKey
from hexgate.store import Transaction

logger = logging.getLogger("hexgate")

# In place of an agent's name: the policy of every agent that has none of its own.
SHARED = ""
MAX_AGENTS = 10_000
_AGENT = re.compile(r"[\w-]{0,100}")
_SETTLE_SECONDS = 0.2

matrix_of = lru_cache(maxsize=16)(matrix)


def policy_key() -> SigningKey:
    """The key that signs policy. It is not the log's key, as runners hold that one."""
    if given := setting("HEXGATE_POLICY_KEY"):
        if "PRIVATE KEY" in given:
            raise UsageError("HEXGATE_POLICY_KEY is the path of the key's file, not its text")
        return SigningKey.load(Path(given).expanduser())
    return SigningKey.load_or_create(make_home(home_path()) / "policy-key.pem")


@dataclass(frozen=True, slots=True)
class Loaded:
    """The last `policy` that loaded from `path`, and the `error` if what is there now does not."""

    path: Path
    stamp: object
    policy: PolicySet | None = None
    error: str | None = None


class Policies:
    def __init__(self, control: Control, key: SigningKey) -> None:
        self.key = key
        self._control = control
        self._lock = threading.RLock()
        self._loaded: dict[Path, Loaded] = {}
        self._published: dict[str, tuple[Loaded, Publication]] = {}

    def names(self) -> list[str]:
        """The agents with a policy of their own, and then `SHARED` if there is such a policy."""
        files = () if configured_policy() else Path("policies").glob("*.y*ml")
        own = sorted({path.stem for path in files if path.suffix in (".yaml", ".yml")})
        return [name for name in (*own, SHARED) if _AGENT.fullmatch(name) and _path(name)]

    def load(self, agent: str) -> Loaded | None:
        if not _AGENT.fullmatch(agent):
            raise UsageError("an agent's name has up to 100 letters, digits, hyphens and underscores")
        if (path := _path(agent)) is None:
            return None
        with self._lock:
            known = self._loaded.get(path)
            if known is None or known.stamp != _stamp(path):
                known = self._loaded[path] = _read(path, known)
            return known

    def with_hash(self, digest: object) -> PolicySet | None:
        found = (loaded.policy for loaded in map(self.load, self.names()) if loaded)
        return next((policy for policy in found if policy and policy.hash == digest), None)

    def publication(self, agent: str) -> Publication | None:
        """The agent's current policy, or its last good one. None if it has no policy file."""
        with self._lock:
            loaded, known = self.load(agent), self._published.get(agent)
            if loaded and known and loaded.path != known[0].path:
                # Saving a file can remove it for a moment, which must not publish the shared policy instead.
                time.sleep(_SETTLE_SECONDS)
                loaded = self.load(agent)
            if loaded is None:
                return None
            if known is None and len(self._published) >= MAX_AGENTS:
                raise UsageError(f"one server publishes to at most {MAX_AGENTS:,} agents")
            if known is None or known[0] is not loaded:
                published = self._control.store.write(partial(self._publish, agent, loaded))
                known = self._published[agent] = (loaded, published)
            return replace(known[1], issued=int(time.time()))

    def _publish(self, agent: str, loaded: Loaded, tx: Transaction) -> Publication:
        tx.lock(f"publication {agent}")
        last = self._stored(tx, agent)
        if loaded.policy is None:
            if last is None:
                raise PolicyUnavailableError("its policy does not load; the console's Policy page says why")
            return last
        files = tuple((_short(source.name), source.text) for source in loaded.policy.sources)
        folder = loaded.path.is_dir()
        if last and (last.folder, last.files) == (folder, files):
            return last
        # Counted from the clock, so that runners go on accepting versions after the store is replaced.
        version = max(last.version + 1 if last else 0, time.time_ns() // 1_000_000)
        publication = Publication(agent, version, int(time.time()), folder, files)
        publication_sql.put(tx, agent, orjson.dumps(publication.signed(self.key)).decode())
        fields = {"agent": agent, "version": version, "policy": loaded.policy.hash}
        self._control.record(tx, "policy_published", fields)
        return publication

    def _stored(self, tx: Transaction, agent: str) -> Publication | None:
        # Runners can write the store, so only what this key signed is believed.
        try:
            statement = orjson.loads(publication_sql.get(tx, agent) or "null")
            return Publication.verified(statement, agent, [self.key.public])
        except (ValueError, SignatureError):
            return None


def _path(agent: str) -> Path | None:
    return configured_policy() or conventional_policy(agent)


def _stamp(path: Path) -> object:
    return file_stamp(path, path.is_dir())


def _read(path: Path, known: Loaded | None) -> Loaded:
    stamp, last_good = _stamp(path), known.policy if known else None
    if known:
        # Half of a file that is being saved may load, and allow more than the whole.
        time.sleep(_SETTLE_SECONDS)
    try:
        policy = load_policy_set(path)
        if known and _stamp(path) != stamp:
            return known
        if len(orjson.dumps([(each.name, each.text) for each in policy.sources])) > MAX_ANSWER_BYTES // 2:
            raise UsageError(f"{path} is over {MAX_ANSWER_BYTES >> 21} MiB, which is too large to publish")
    except (PolicyError, UsageError) as error:
        logger.error("%s does not load, so it is not published.\n%s", path, error)
        return Loaded(path, stamp, last_good, str(error))
    return Loaded(path, stamp, policy)


def _short(name: str) -> str:
    """A file's name for runners' records, which says nothing of the server's own folders."""
    path = Path(name).absolute()
    return path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else path.name
