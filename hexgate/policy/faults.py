"""Places in a policy file, and what is wrong at them."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple, NoReturn

from hexgate.runtime import HexgateError
from hexgate.runtime.text import visible

MAX_FAULTS = 500
_SHOWN_COLUMNS = 100
_YAML_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")


class Source:
    def __init__(self, name: str, text: str = "") -> None:
        self.name = name
        self.text = text

    @cached_property
    def lines(self) -> list[str]:
        return _YAML_LINE_BREAK.split(self.text)


class Span(NamedTuple):
    """A stretch of one line. Lines and columns count from 1, and line 0 means the file as a whole."""

    source: Source
    line: int = 0
    column: int = 1
    width: int = 1

    @property
    def file(self) -> str:
        return self.source.name

    @property
    def place(self) -> tuple[str, int, int]:
        """Sorts in file order."""
        return self.file, self.line, self.column

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


@dataclass(frozen=True, slots=True)
class Fault:
    code: str
    message: str
    span: Span
    help: str
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        heading = f"{self.span}: {self.severity}[{self.code}]: {self.message}"
        return "\n".join(map(visible, [heading, *_underlined(self.span), f"  help: {self.help}"]))


class PolicyError(HexgateError):
    """A policy cannot be used. `faults` has every reason, in file order."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        super().__init__(faults)
        self.faults = tuple(faults)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.faults))


def refuse(code: str, message: str, span: Span, help: str) -> NoReturn:
    """For a fault that ends the reading."""
    raise PolicyError([Fault(code, message, span, help)]) from None


class Faults:
    """Collects faults, so that one reading reports them all."""

    def __init__(self) -> None:
        self._errors: dict[tuple[Span, str], Fault] = {}
        self._warnings: dict[tuple[Span, str], Fault] = {}

    def error(self, code: str, message: str, span: Span, help: str) -> None:
        self._errors.setdefault((span, message), Fault(code, message, span, help))
        if len(self._errors) >= MAX_FAULTS:
            last = Fault(
                "too-many-faults", f"stopped after {MAX_FAULTS} faults", span, "fix these and load again"
            )
            raise PolicyError([*in_file_order(self._errors.values()), last])

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Keeps the faults that end the reading of one file, and goes on."""
        try:
            yield
        except PolicyError as error:
            for fault in error.faults:
                self.error(fault.code, fault.message, fault.span, fault.help)

    def warn(self, code: str, message: str, span: Span, help: str) -> None:
        self._warnings.setdefault((span, message), Fault(code, message, span, help, "warning"))

    def raise_errors(self) -> None:
        if self._errors:
            raise PolicyError(in_file_order(self._errors.values()))

    @property
    def warnings(self) -> tuple[Fault, ...]:
        return tuple(in_file_order(self._warnings.values()))


def in_file_order(faults: Iterable[Fault]) -> list[Fault]:
    return sorted(faults, key=lambda fault: fault.span.place)


def suggest(name: str, known: Iterable[str]) -> str:
    """Help for a name that is not among `known`."""
    import difflib

    names, name = list(islice(known, 1000)), name[:100].lower()
    # difflib is slow, so it sees only the names that share the most pairs of letters.
    pairs = {name[at : at + 2] for at in range(len(name) - 1)}
    likely = heapq.nlargest(20, names, key=lambda each: sum(map(each.__contains__, pairs)))
    if close := difflib.get_close_matches(name, likely, n=1):
        return f"the closest name is `{close[0]}`"
    if not names:
        return "none is defined, so define it or remove this"
    return "expected " + ", ".join(f"`{each}`" for each in names[:16]) + (", ..." if names[16:] else "")


def quoted(text: str) -> str:
    """The author's text, short enough for a message."""
    return f"`{text}`" if len(text) <= 200 else f"`{text[:197]}...`"


def _underlined(span: Span) -> list[str]:
    if not 0 < span.line <= len(span.source.lines):
        return []
    start = max(0, span.column - 1 - _SHOWN_COLUMNS // 2) if span.column > _SHOWN_COLUMNS else 0
    text = span.source.lines[span.line - 1][start : start + 2 * _SHOWN_COLUMNS].replace("\t", " ")
    offset = span.column - 1 - start
    indent = len(visible(text[:offset]))
    carets = "^" * max(1, len(visible(text[offset : offset + span.width])))
    gutter = f"  {span.line} | "
    return [gutter + text, f"{'| ':>{len(gutter)}}{' ' * indent}{carets}"]
