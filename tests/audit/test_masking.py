import hashlib
import json
from pathlib import Path

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hexgate.audit.masking import MAX_TEXT, Masker
from hexgate.audit.secrets import MASK, mask_text

BODY = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4"
SHAPES = [
    *(
        prefix + BODY
        for prefix in ("sk-", "sk-ant-api03-", "sk_live_", "ghp_", "xoxb-", "AIza", "hf_", "glpat-")
    ),
    "AKIA" + "ABCDEFGH23456789",
    f"eyJhbGciOiJI.eyJzdWIiOiIx.{BODY}",
    f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}\n-----END RSA PRIVATE KEY-----",
    "4111111111111111",
    "4111 1111 1111 1111",
    "5500-0000-0000-0004",
    "378282246310005",
]
LABELLED = {
    "postgresql://app:hunter2@db/x": "postgresql://app:[masked]@db/x",
    f"Authorization: Bearer {BODY}": "Authorization: Bearer [masked]",
    f"Authorization: Token {BODY}": "Authorization: Token [masked]",
    "DB_PASSWORD=hunter2 make": "DB_PASSWORD=[masked] make",
    "pwd=x": "pwd=[masked]",
    "login --password hunter2 --user ana": "login --password [masked] --user ana",
    '{"api_key": "a\\"b c", "n": 1}': '{"api_key": "[masked]", "n": 1}',
    '{\\"token\\": \\"abc\\"}': '{\\"token\\": \\"[masked]\\"}',
    "{'password': 'a b'}": "{'password': '[masked]'}",
    "https://x.test/a?sig=abc&n=1": "https://x.test/a?sig=[masked]&n=1",
    "Cookie: a=1; sid=abc\nHost: x": "Cookie: [masked]\nHost: x",
    f"line\\nsk-{BODY}": "line\\n[masked]",
    "4111 1111 1111 1111 12/29": "[masked] 12/29",
}
ORDINARY = [
    "Please reset my password before Friday.",
    "task-management-service-production-eu",
    "hf_hub_download_with_retries_and_backoff",
    "npm_config_registry_mirror_address",
    "550e8400-e29b-41d4-a716-446655440000",
    "9fceb02d0ae598e95dc970b74767f19372d61af8",
    "https://example.test:8443/a?b=c&page=2",
    "git@example.test:team/repo.git",
    "ana@example.test, +46 70 123 45 67",
    "4111111111111112",
    "0.4111111111111111",
    "Basic understanding of the bearer bonds",
    *(f"2027010214583{digit}" for digit in range(10)),
]
SECRET_NAMES = (
    "password dbPassword API_KEY x-api-key apikey accessToken token client_secret privateKey Authorization"
)
SECRET_NAMES += (
    " cookie credentials ssn cvv card_number pin pin_code passphrase aws_secret_access_key auth_header"
)
PLAIN_NAMES = (
    "max_tokens page_token key sort_key keyword author secret_name secretary passenger compass pass_rate"
)
PLAIN_NAMES += " pin_message shipping company session_id public_key"


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_a_secret_name_masks_its_value_at_any_depth(name):
    masker = Masker()

    masked = masker.arguments({name: 123, "a": [{"b": {name: {"c": "xyz"}}}]})

    assert masked == {name: MASK, "a": [{"b": {name: MASK}}]}
    assert masker.altered == [name, f"a.b.{name}"]


def test_ordinary_names_and_values_are_kept():
    args = dict.fromkeys(PLAIN_NAMES.split(), "value") | {"texts": ORDINARY, "long": " | ".join(ORDINARY)}
    args |= {"numbers": [0, -1.5, 1798901913000, 2**62], "password": None, "has_password": True}
    masker = Masker()

    assert masker.arguments(args) == args
    assert masker.altered == []


@pytest.mark.parametrize("padding", ["", "Blåbär 🫐 och mjölk. " * 20])
def test_shapes_are_masked_in_short_and_long_text(padding):
    for text, masked in (dict.fromkeys(SHAPES, MASK) | LABELLED).items():
        assert mask_text(f"{padding}use {text} now") == f"{padding}use {masked} now"


def test_secrets_are_found_in_keys_numbers_and_name_value_pairs():
    args = {
        f"sk-{BODY}": 1,
        f"sk-{BODY}x": 2,
        "n": 4111111111111111,
        "env": [{"name": "TOKEN", "value": "x"}],
    }

    assert list(Masker().arguments(args).values()) == [1, 2, MASK, [{"name": "TOKEN", "value": MASK}]]
    assert BODY not in json.dumps(Masker().arguments(args))


def test_redact_takes_names_and_paths():
    args = {"note": "abc", "to": [{"iban": "x1", "bank": "b"}], "from": {"iban": "x2"}}

    masked = Masker({"note", "to.iban"}).arguments(args)

    assert masked == {"note": MASK, "to": [{"iban": MASK, "bank": "b"}], "from": {"iban": "x2"}}


@pytest.mark.parametrize("secret", ["hunter2", 'å "b"\n/c', "long" * 5000])
def test_a_masked_value_is_masked_wherever_the_call_repeats_it(secret):
    masker = Masker()

    assert masker.arguments({"note": f"is {secret}", "password": secret})["password"] == MASK
    assert secret[:7] not in str(masker.arguments({"note": f"is {secret}"}))
    assert masker.text(f"bad {secret!r} {json.dumps(secret)}") == f"bad '{MASK}' \"{MASK}\""


def test_a_password_that_spells_a_name_does_not_unmask_that_name():
    masked = Masker().arguments({"password": "password", "database_password": "abc"})

    assert list(masked.values()) == [MASK, MASK]


def test_a_large_value_is_a_digest_and_a_masked_prefix():
    text = f"sk-{BODY} " + "é" * MAX_TEXT

    assert Masker().arguments({"body": text})["body"] == {
        "sha256": hashlib.sha256(text.encode()).hexdigest(),
        "bytes": len(text.encode()),
        "prefix": (f"{MASK} " + "é" * 256)[:256],
    }
    assert Masker(shorten=False).value(text) == f"{MASK} " + "é" * MAX_TEXT


@pytest.mark.parametrize(
    "args",
    [
        {"rows": [{"password": "hunter2", "n": n} for n in range(5000)]},
        {f"k{n}": {"password": "hunter2"} for n in range(5000)},
        {"rows": [["\0" * MAX_TEXT] * 150] * 10},
        {"k" * 100_000: 1},
    ],
)
def test_a_record_stays_small_whatever_the_arguments(args):
    stored = orjson.dumps(Masker().arguments(args))

    assert len(stored) < 3_000_000
    assert len(stored) < len(orjson.dumps(args)) / 5
    assert b"hunter2" not in stored


ODD = st.one_of(
    st.text(st.characters(min_codepoint=0)),
    st.floats(),
    st.integers(),
    st.binary(),
    st.builds(pow, st.just(10), st.just(400)),
    st.just(Path()),
)


@given(
    st.dictionaries(st.text() | st.just("password"), st.recursive(ODD, st.lists, max_leaves=8), max_size=4)
)
def test_any_value_can_be_written_down(args):
    masked = Masker().arguments(args)

    assert orjson.loads(orjson.dumps(masked)) == masked
