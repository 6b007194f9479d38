"""Files to a `PolicySet`."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any, NoReturn
from unicodedata import is_normalized, normalize

from hexgate.policy.bounds import check_expressions
from hexgate.policy.document import MAX_BYTES, Mapping, Node, check_size, parse_document, read_source
from hexgate.policy.engine.policy_set import PolicySet
from hexgate.policy.engine.tree import DEFAULT_ROLE, Forbid, Policy
from hexgate.policy.faults import Faults, Source, Span, quoted, refuse
from hexgate.policy.load import file_format
from hexgate.policy.load.data_format import build_lookups, merged
from hexgate.policy.load.flow_format import build_flow
from hexgate.policy.load.inheritance import resolve
from hexgate.policy.load.shapes import INVALID, Fields, Named, Record

TEST_SUFFIXES = (".test.yaml", ".test.yml")
MAX_ROLE_FILES = 5000


def load_policy_set(path: str | os.PathLike[str]) -> PolicySet:
    """The policy in a file, or in a folder that has one file for each role.

    Raises `PolicyError`, which lists every fault.
    """
    path = Path(path)
    if not os.path.isdir(path):
        return compile_sources([read_source(path)])
    try:
        files = role_files(path)
        size = sum(file.stat().st_size for file in files)
    except OSError as error:
        _refuse(error.filename, "unreadable", f"cannot read this: {error.strerror}", "check the path")
    if not 0 < len(files) <= MAX_ROLE_FILES:
        message = f"this folder has {len(files)} role files, and needs from 1 to {MAX_ROLE_FILES}"
        _refuse(path, "no-roles", message, "add one, such as `viewer.yaml`")
    if size > MAX_BYTES:
        message = f"these role files come to more than {MAX_BYTES >> 20} MiB"
        _refuse(path, "too-large", message, "use globs and `inherits`")
    faults, sources = Faults(), []
    for file in files:
        with faults.collecting():
            sources.append(read_source(file))
    read = {source.name for source in sources}
    unread = [Source(str(file)) for file in files if str(file) not in read]
    return _compile(sources, faults, *_read_folder(sources, faults, unread), role_per_file=True)


def _refuse(path: Path, code: str, message: str, help: str) -> NoReturn:
    refuse(code, message, Span(Source(str(path))), help)


def parse_policy_set(text: str, name: str = "<policy>") -> PolicySet:
    """The policy in `text`. Faults and decisions give `name` as its file."""
    return compile_sources([Source(name, text.removeprefix("\ufeff"))])


def role_files(folder: Path) -> list[Path]:
    files = (
        file for file in folder.iterdir() if file.suffix.lower() in (".yaml", ".yml") and file.name[0] != "."
    )
    return sorted(file for file in files if not file.name.lower().endswith(TEST_SUFFIXES))


def compile_sources(sources: Sequence[Source], *, role_per_file: bool = False) -> PolicySet:
    faults = Faults()
    tree, files = _read_folder(sources, faults) if role_per_file else _read_file(sources[0], faults)
    return _compile(sources, faults, tree, files, role_per_file=role_per_file)


def _compile(
    sources: Sequence[Source], faults: Faults, tree: Policy, files: list[Fields], *, role_per_file: bool
) -> PolicySet:
    tree.forbids = tuple(
        forbid for fields in files for forbid in fields.get("forbid", ()) if _usable(forbid, faults)
    )
    tree.flow = build_flow(files, faults)
    tree.lookups, tree.prices = build_lookups(files, faults), merged(files, "prices", faults)
    digest = hashlib.sha256()
    for source in sources:
        _note_loose_accents(source, faults)
        if role_per_file:
            digest.update(f"\0{_role_name(source)}\0".encode(errors="replace"))
        digest.update(source.text.replace("\r\n", "\n").encode(errors="replace"))
    return PolicySet(tree, sources, digest.hexdigest(), faults)


def _fields(record: Record, document: Node, faults: Faults) -> Fields:
    fields: Fields = record.read(document, faults)
    if fields is INVALID:
        faults.raise_errors()
    return fields


def _read_file(source: Source, faults: Faults) -> tuple[Policy, list[Fields]]:
    document = parse_document(source, faults)
    check_expressions([document])
    if not (isinstance(document, Mapping) and "roles" in document.entries):
        fields = _fields(file_format.FLAT_FILE, document, faults)
        roles, shared = [Named(DEFAULT_ROLE, document.span, fields)], ()
    else:
        fields = _fields(file_format.ROLES_FILE, document, faults)
        roles, shared = fields["roles"], fields.get("constraints") or ()
        if not roles:
            faults.error(
                "no-roles",
                "`roles` has no usable role",
                fields.key("roles"),
                "add one, such as `default: {}`",
            )
    return resolve(roles, shared, faults, generated=fields.get("_resolved", False)), [fields]


def _read_folder(
    sources: Sequence[Source], faults: Faults, unread: Sequence[Source] = ()
) -> tuple[Policy, list[Fields]]:
    """A file that is `unread`, or is not YAML, counts as an empty role, so that the others are still checked."""
    check_size(sources)
    documents: dict[Source, Node] = {}
    for source in sources:
        with faults.collecting():
            documents[source] = parse_document(source, faults)
    check_expressions(documents.values())
    roles: dict[str, Named] = {}
    for source in (*sources, *unread):
        name, span = _role_name(source), Span(source, 1)
        if name in roles:
            faults.error("duplicate-key", f"the role {quoted(name)} has two files", span, "keep one of them")
        fields = _role_fields(documents[source], faults) if source in documents else INVALID
        roles[name] = Named(name, span, None if fields is INVALID else fields)
    return resolve(roles.values(), (), faults, generated=False), [
        each.value for each in roles.values() if each.value
    ]


def _note_loose_accents(source: Source, faults: Faults) -> None:
    """They look like the composed letters that callers send, and equal none, so a restriction would miss."""
    if is_normalized("NFC", source.text):
        return
    for number, line in enumerate(source.lines, 1):
        if not is_normalized("NFC", line) and not line.lstrip().startswith("#"):
            pairs = enumerate(zip(line, normalize("NFC", line), strict=False), 1)
            column = next((at for at, (written, composed) in pairs if written != composed), 1)
            message = "this letter's accent is a separate character, so it does not equal the usual, composed letter"
            help = "type the letter again, or save the file with accents composed (NFC)"
            faults.warn("decomposed-accent", message, Span(source, number, column), help)
            return


def _role_name(source: Source) -> str:
    """macOS may store a file's name with its accents as separate characters, however it was typed."""
    return normalize("NFC", PurePath(source.name).stem)


def _role_fields(document: Node, faults: Faults) -> Any:
    if isinstance(document, Mapping) and "roles" in document.entries:
        help = "this file is a whole policy, so name it and not its folder, which is read as one role in each file"
        faults.error("unknown-key", "a role file has no key `roles`", document.entries["roles"][0].span, help)
        return INVALID
    return file_format.ROLE_FILE.read(document, faults)


def _usable(forbid: Forbid, faults: Faults) -> bool:
    when = forbid.when
    if when is None or not (when.reads_constants or "role" in when.reads):
        return True
    help = 'write the value in place, and test roles with `"name" in user.roles`'
    faults.error(
        "unknown-name", "`forbid` belongs to no role, so it has no `role` or `consts`", when.span, help
    )
    return False
