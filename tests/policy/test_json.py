import json

import pytest

from hexgate.policy import document
from tests.policy.asking import allowing, codes, decide, error

VALUES = [
    "ok \U0001f600",
    "a\x7f\x85 \u2028 b",
    'a/"\\\n',
    "NO",
    "1e3",
    1e-05,
    1e22,
    -2.5e-7,
    {"k" * 2000: [None]},
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: ascii(value)[:20])
@pytest.mark.parametrize(
    "options", [{}, {"indent": "\t", "ensure_ascii": False}, {"separators": (",", "\r\n:")}], ids=repr
)
def test_what_json_writes_is_read_as_json_reads_it(value, options):
    policy = json.dumps(allowing("args.x == consts.c", consts={"c": value}), **options)
    assert decide(policy, args={"x": value})


def test_an_exponent_is_a_number_in_json_and_still_ambiguous_in_yaml():
    assert decide(json.dumps(allowing("consts.c == 1000", consts={"c": 7})).replace("7", "1E3"))
    assert codes("{consts: {c: 1e3}}") == ["ambiguous-yaml"]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('{"consts": {"c": 1, "c": 2}}', "duplicate-key"),
        ('{"consts": {"c": "\\ud83d"}}', "encoding"),
        ('{"consts": {"c": 1e999}}', "ambiguous-yaml"),
        ('{"consts": {"c": NaN}}', "wrong-type"),
        ('{"consts": {"c": ' + "[" * 60 + "]" * 60 + "}}", "too-deep"),
    ],
)
def test_json_has_the_same_faults(text, code):
    assert codes(text) == [code]


def test_a_fault_in_json_has_its_place():
    (fault,) = error('{\r\n\t"tools": {\n\t\t"t": {"mode": "alow"}}}').faults
    assert fault.span[1:] == (3, 17, 6)


def test_values_after_an_emoji_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr(document, "MAX_VALUES", 50)
    assert codes({"consts": {"a": "\U0001f600", "b": [0] * 50}}) == ["too-large"]
