"""The data of a Kubernetes Secret, which is secret whatever its keys are."""

import re
from itertools import pairwise

from hexgate.audit.secrets.finder import Finder, Span
from hexgate.audit.secrets.values import is_reference

_MANIFEST_START = re.compile(r"(?m)^---")
_SECRET_KIND = re.compile(r"""kind"?: *["']?Secret\b""")
_DATA = re.compile(
    r"""(?mx) ^(?P<indent>\ *+)(?:data|stringData):\ *\r?\n(?P<yaml>(?:(?P=indent)\ .*\n?)+)
    | "(?:data|stringData)":\s*\{(?P<json>(?:\s*+"[^"]*+":\s*+"(?:[^"\\]|\\.)*+",?)+)"""
)
_YAML_ENTRY = re.compile(
    r"""(?m)^( ++)[\w."'-]++: ++(?:[|>][+-]?\r?\n\s*+(.*(?:\n\1 .*)*)|["']?(.*[^\s"']))"""
)
_JSON_ENTRY = re.compile(r'"[^"]*+":\s*+"((?:[^"\\]|\\.)*+)"')


def _manifests(text: str, at: int) -> tuple[list[Span], int]:
    """Every value in the data of each Secret. All of the text is read at the first trigger."""
    spans = []
    starts = [0, *(found.start() for found in _MANIFEST_START.finditer(text)), len(text)]
    for start, end in pairwise(starts):
        for data in _DATA.finditer(text, start, end) if _SECRET_KIND.search(text, start, end) else ():
            entry, group = (_YAML_ENTRY, "yaml") if data["yaml"] else (_JSON_ENTRY, "json")
            for found in entry.finditer(text, *data.span(group)):
                value = found.lastindex or 0
                if found[value] and not is_reference(found[value]):
                    spans.append(Span(*found.span(value)))
    return spans, len(text)


FINDER = Finder(_SECRET_KIND.pattern, _manifests)
