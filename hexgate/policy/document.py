"""YAML or JSON text as a tree of nodes that know their place.

The tree is built from the parser's events without recursion, so the limits hold before memory or
stack is spent. No YAML tag is ever constructed.
"""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import yaml

from hexgate.policy.faults import Faults, Source, Span, quoted, refuse

MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 48
MAX_VALUES = 1_000_000

_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_WORDS: dict[str, bool | None] = {
    spelling: value
    for word, value in (("true", True), ("false", False), ("null", None), ("~", None), ("", None))
    for spelling in (word, word.title(), word.upper())
}
_LOOSE_BOOLEANS = {
    spelling: value
    for word, value in (("yes", True), ("on", True), ("no", False), ("off", False))
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,300})")
_DECIMAL = re.compile(r"[-+]?(0|[1-9][0-9]*)\.[0-9]*([eE][-+][0-9]+)?|\.[0-9]+")
# Plain scalars that YAML 1.1, YAML 1.2 and a person do not all read alike.
_AMBIGUOUS = re.compile(
    r"[-+]?(\.(inf|Inf|INF|nan|NaN|NAN)|0[xob][0-9a-fA-F_]+|[0-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?"
    r"|([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?)"
    r"|[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([Tt \t]+[0-9]{1,2}:[0-9]{2}:.*)?"
)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}]|[-+.\w]++|\r\n?|\n')
_JSON_EXPONENT = re.compile(r"(-?[0-9]+)(\.[0-9]+)?[eE]([-+]?)([0-9]+)")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(slots=True, eq=False)
class Scalar:
    """`value` is the text itself when the scalar is `ambiguous`."""

    span: Span
    text: str
    value: Any
    last_line: int
    ambiguous: bool = False
    plain: bool = False

    @property
    def as_boolean(self) -> bool | None:
        """The truth that this spells, where only a boolean can be meant."""
        if self.ambiguous:
            return _LOOSE_BOOLEANS.get(self.text)
        return self.value if isinstance(self.value, bool) else None

    def within(self, start: int, end: int) -> Span:
        """Where `text[start:end]` stands in the file, or the whole scalar if escapes hide it."""
        fragment = self.text[start:end].partition("\n")[0]
        if not fragment:
            return self.span
        skip = self.text.count(fragment, 0, start)
        source, first, column, _ = self.span
        quote = 0 if self.plain else 1
        for line in range(first, min(self.last_line, len(source.lines)) + 1):
            at = source.lines[line - 1].find(fragment, column - 1 + quote if line == first else 0)
            while at >= 0 and skip:
                at, skip = source.lines[line - 1].find(fragment, at + len(fragment)), skip - 1
            if at >= 0:
                return Span(source, line, at + 1, len(fragment))
        return self.span


@dataclass(slots=True, eq=False)
class Sequence:
    span: Span
    items: list[Node] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Mapping:
    span: Span
    entries: dict[str, tuple[Scalar, Node]] = field(default_factory=dict)


Node = Scalar | Sequence | Mapping


def read_source(path: Path) -> Source:
    """The text of a YAML file, which is UTF-8 with or without a byte order mark."""
    whole = Span(Source(str(path)))
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            _too_large(whole)
        return Source(str(path), content.decode("utf-8-sig"))
    except OSError as error:
        help = "check the path"
        if path.suffix == ".yaml" and os.path.exists(short := path.with_suffix(".yml")):
            help += f", or rename {quoted(short.name)} to {quoted(path.name)}"
        refuse("unreadable", f"cannot read this file: {error.strerror}", whole, help)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        refuse("encoding", f"line {line} is not UTF-8 text", whole, "save the file as UTF-8")
    except ValueError:
        refuse("unreadable", "no file can have this name", whole, "check the path")


def parse_document(source: Source, faults: Faults) -> Node:
    """The one document in `source`. An empty file is an empty mapping."""
    if len(source.text) > MAX_BYTES:
        _too_large(Span(source))
    check_size([source])
    builder = _Builder(source, faults)
    try:
        for event in _events(source):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        span = Span(source, mark.line + 1, mark.column + 1) if mark else Span(source)
        refuse("yaml", f"this is not valid YAML: {error.problem}", span, _syntax_help(span))
    except (yaml.YAMLError, UnicodeError):
        refuse(
            "encoding", "the file holds a control character", _first_control(source), "save it as UTF-8 text"
        )
    root = builder.root
    if root is None or (isinstance(root, Scalar) and root.value is None):
        return Mapping(Span(source, 1))
    return root


def _events(source: Source) -> Iterator[Any]:
    if _is_json(source.text):
        return _json_events(source)
    return iter(_LOADER(source.text).get_event, None)


def _is_json(text: str) -> bool:
    # Text with more lists than this is too large in any case, and `json` would build them all.
    if not text.lstrip().startswith("{") or text.count("[") > MAX_VALUES:
        return False
    try:
        json.loads(text, object_pairs_hook=len, parse_int=len, parse_float=len)
    except (ValueError, RecursionError):
        return False
    return True


def _json_events(source: Source) -> Iterator[Any]:
    """Valid JSON as YAML's events. The YAML 1.1 parser refuses or misreads some of it: escaped pairs such as
    an emoji's, exponents, long keys, and some characters inside strings.
    """
    line = line_start = 0
    for token in _JSON_TOKEN.finditer(source.text):
        text = token[0]
        if text[0] in "\r\n":
            line, line_start = line + 1, token.end()
            continue
        start, end = (yaml.Mark("", at, line, at - line_start, None, 0) for at in token.span())
        if text == "{":
            yield yaml.MappingStartEvent(None, None, True, start, end)
        elif text == "[":
            yield yaml.SequenceStartEvent(None, None, True, start, end)
        elif text in ("}", "]"):
            yield (yaml.MappingEndEvent if text == "}" else yaml.SequenceEndEvent)(start, end)
        elif text[0] == '"':
            text = json.loads(text) if "\\" in text else text[1:-1]
            if _SURROGATE.search(text):
                span = Span(source, line + 1, start.column + 1, len(token[0]))
                refuse("encoding", "this text holds half of a character", span, "remove the lone `\\ud...`")
            yield yaml.ScalarEvent(None, None, (False, True), text, start, end, '"')
        elif text.endswith(("NaN", "Infinity")):
            # Python's `json` writes these, and YAML would read them as text.
            span = Span(source, line + 1, start.column + 1, len(text))
            refuse(
                "wrong-type",
                f"{quoted(text)} is not a JSON number",
                span,
                "write a finite number, or quote it",
            )
        else:
            if number := _JSON_EXPONENT.fullmatch(text):
                text = f"{number[1]}{number[2] or '.0'}e{number[3] or '+'}{number[4]}"
            yield yaml.ScalarEvent(None, None, (True, False), text, start, end)


def check_size(sources: Collection[Source]) -> None:
    """Refuse more than `MAX_VALUES` in all. Counting them takes a fraction of the time of building them."""
    # With no anchor, YAML has no way to write more than two values to a character.
    if sum(len(each.text) for each in sources) * 2 < MAX_VALUES and all(
        "&" not in each.text for each in sources
    ):
        return
    total = 0
    for source in sources:
        total = _count_values(source, total)


def _count_values(source: Source, total: int) -> int:
    """Stops at a fault of syntax or depth, which `_Builder` meets at the same place, and reports."""
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    with suppress(yaml.YAMLError, UnicodeError):
        for event in _events(source):
            kind = type(event)
            if kind is yaml.ScalarEvent:
                size = sizes[event.anchor] = 1 + len(event.value) // 64
                total += size
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                opened.append((event.anchor, total))
                total += 1
                if len(opened) > MAX_DEPTH:
                    break
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                anchor, before = opened.pop()
                sizes[anchor] = total - before
            elif kind is yaml.AliasEvent:
                total += sizes.get(event.anchor, 1)
            if total > MAX_VALUES:
                span = Span(source, event.start_mark.line + 1, event.start_mark.column + 1)
                message = f"there are more than {MAX_VALUES:,} values up to here, with aliases expanded"
                refuse("too-large", message, span, "share rules through globs and `inherits`")
    return total


class _Open:
    __slots__ = ("anchor", "height", "key", "merged", "node")

    def __init__(self, node: Sequence | Mapping, anchor: str | None) -> None:
        self.node, self.anchor, self.height = node, anchor, 1
        self.key: Node | None = None
        self.merged: list[Mapping] | None = None


class _Builder:
    def __init__(self, source: Source, faults: Faults) -> None:
        self.source = source
        self.faults = faults
        self.root: Node | None = None
        self.stack: list[_Open] = []
        self.anchors: dict[str, tuple[Node, int]] = {}

    def take(self, event: Any) -> None:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            self._place(self._scalar(event), event.anchor, 0)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            span = self._span(event)
            self._check_tag(event, span)
            self._check_depth(1, span)
            opened = Mapping(span) if kind is yaml.MappingStartEvent else Sequence(span)
            self.stack.append(_Open(opened, event.anchor))
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            done = self.stack.pop()
            if done.merged and isinstance(done.node, Mapping):
                for other in done.merged:
                    for name, entry in other.entries.items():
                        done.node.entries.setdefault(name, entry)
            self._place(done.node, done.anchor, done.height)
        elif kind is yaml.AliasEvent:
            self._alias(event)
        elif kind is yaml.DocumentStartEvent and self.root is not None:
            refuse("yaml", "a second YAML document starts here", self._span(event), "keep one to a file")

    def _span(self, event: Any) -> Span:
        start, end = event.start_mark, event.end_mark
        width = end.column - start.column if end.line == start.line else MAX_BYTES
        return Span(self.source, start.line + 1, start.column + 1, width)

    def _scalar(self, event: Any) -> Scalar:
        text = event.value
        node = Scalar(self._span(event), text, text, event.end_mark.line + 1)
        if event.style or event.tag:
            self._check_tag(event, node.span)
            return node
        node.plain = True
        if text in _WORDS:
            node.value = _WORDS[text]
        elif text[0] not in "+-.0123456789":
            node.ambiguous = text in _LOOSE_BOOLEANS
        elif _INTEGER.fullmatch(text):
            node.value = int(text)
        elif _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
            node.value = float(text)
        else:
            node.ambiguous = _AMBIGUOUS.fullmatch(text) is not None
        return node

    def _check_tag(self, event: Any, span: Span) -> None:
        if event.tag and not (event.tag == "tag:yaml.org,2002:str" and type(event) is yaml.ScalarEvent):
            self.faults.error("yaml-tag", f"the tag {quoted(event.tag)} is not read", span, "remove the tag")

    def _check_depth(self, more: int, span: Span) -> None:
        if len(self.stack) + more > MAX_DEPTH:
            refuse("too-deep", f"this is nested more than {MAX_DEPTH} levels deep", span, "flatten it")

    def _alias(self, event: Any) -> None:
        span = self._span(event)
        if event.anchor not in self.anchors:
            message = f"no finished anchor is named {quoted(event.anchor)}"
            refuse("yaml", message, span, "define the anchor above, or quote a name that starts with `*`")
        node, height = self.anchors[event.anchor]
        self._check_depth(height, span)
        self._place(node, None, height)

    def _place(self, node: Node, anchor: str | None, height: int) -> None:
        if anchor:
            self.anchors[anchor] = (node, height)
        if not self.stack:
            self.root = node
            return
        parent = self.stack[-1]
        if height >= parent.height:
            parent.height = height + 1
        if isinstance(parent.node, Sequence):
            parent.node.items.append(node)
        elif parent.key is None:
            parent.key = node
        else:
            self._enter(parent, parent.node.entries, parent.key, node)
            parent.key = None

    def _enter(self, parent: _Open, entries: dict[str, tuple[Scalar, Node]], key: Node, value: Node) -> None:
        if not isinstance(key, Scalar):
            self.faults.error("wrong-type", "a key must be a name", key.span, "write a plain name here")
        elif key.text == "<<" and key.plain:
            others = value.items if isinstance(value, Sequence) else [value]
            mappings = [other for other in others if isinstance(other, Mapping)]
            if parent.merged is not None or len(mappings) < len(others):
                self.faults.error("yaml", "`<<` merges mappings, once", key.span, "write `<<: [*one, *two]`")
            parent.merged = mappings
        elif key.ambiguous or not isinstance(key.value, str):
            message = f"YAML does not read the key {quoted(key.text)} as text"
            self.faults.error("ambiguous-yaml", message, key.span, f'quote it: "{key.text[:80]}"')
        elif key.text in entries:
            help = f"merge it with the one on line {entries[key.text][0].span.line}"
            self.faults.error("duplicate-key", f"{quoted(key.text)} is given twice", key.span, help)
        else:
            entries[key.text] = (key, value)


def _syntax_help(span: Span) -> str:
    line = "".join(span.source.lines[span.line - 1 : span.line])
    if "\t" in line:
        return "indent with spaces, not tabs"
    if "\xa0" in line:
        return "this line has a no-break space; type a plain one"
    if line.startswith("```"):
        return "remove the Markdown fence"
    if ":\xa0" in "".join(span.source.lines[max(0, span.line - 2) : span.line]):
        return "the line above has a no-break space; type a plain one"
    if line.lstrip().startswith("*"):
        return 'quote a name that starts with `*`, as in "*_logs"'
    return "check the indentation, and put 'single quotes' around text that holds `[`, `,`, `:` or `#`"


def _first_control(source: Source) -> Span:
    for number, line in enumerate(source.lines, 1):
        if found := yaml.reader.Reader.NON_PRINTABLE.search(line):
            return Span(source, number, found.start() + 1)
    return Span(source)


def _too_large(span: Span) -> NoReturn:
    refuse("too-large", f"this is larger than {MAX_BYTES >> 20} MiB", span, "use globs and `inherits`")
