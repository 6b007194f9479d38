"""Which policies a command means, when it is given a folder or nothing."""

from __future__ import annotations

from pathlib import Path

from hexgate.policy import PolicyError
from hexgate.policy.document import Mapping, parse_document, read_source
from hexgate.policy.faults import Faults
from hexgate.policy.load.discovery import configured_policy, conventional_policy, no_policy
from hexgate.policy.load.loader import role_files

FOLDER = Path("policies")


def find_policies(given: Path | None = None, agent: str | None = None) -> list[Path]:
    """`given`, or else what a runner for `agent` would load, or with no agent, what any runner here would.

    A folder is one policy if its files are roles, and several if they are whole policies, one for each agent.
    Raises `PolicyError` if there is none.
    """
    path = given or configured_policy()
    if path is not None:
        if not (given and path.is_dir() and "roles" in _keys_in(path)):
            return [path]
        own = [file for file in role_files(path) if file.stem == agent]
        return own or role_files(path)
    if found := conventional_policy(agent) if agent else None:
        return [found]
    files = role_files(FOLDER) if FOLDER.is_dir() else []
    if files and _holds_roles(FOLDER):
        files = [FOLDER]
    elif agent:
        files = []
    if paths := [*files, *filter(None, [conventional_policy(None)])]:
        return paths
    raise no_policy(agent)


def tested_by(tests: Path) -> Path:
    """The policy that a test file stands beside, or else the folder of roles that it is in."""
    if _holds_roles(tests.parent):
        return tests.parent
    stem = tests.name.rsplit(".", 2)[0]
    beside = [tests.with_name(stem + suffix) for suffix in (".yaml", ".yml", ".json", "")]
    return next((path for path in beside if path.exists()), tests.parent)


def _holds_roles(folder: Path) -> bool:
    """Whether the folder's files can only be the roles of one policy."""
    keys = _keys_in(folder)
    return "roles" not in keys and not keys.isdisjoint(("inherits", "is_mixin"))


def _keys_in(folder: Path) -> set[str]:
    keys: set[str] = set()
    for file in role_files(folder):
        try:
            document = parse_document(read_source(file), Faults())
        except PolicyError:
            continue
        keys.update(document.entries if isinstance(document, Mapping) else ())
    return keys
