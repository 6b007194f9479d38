import pytest

from hexgate import Call, mask_secrets
from tests.gate.harness import ANA

KEY, OTHER = "AKIA" + "IOSFODNN7EXAMPLE", "AKIA" + "IOSFODNN7EXAMPLF"


def masked(result):
    rewrite = mask_secrets(Call("lookup", {"password": "hunter22", "pin": {"secret": 4821}}, ANA), result)
    return rewrite.value if rewrite else result


@pytest.mark.parametrize("secret", [list("abcdefgh"), dict.fromkeys("abcdefgh", 1), b"abc", 4821, 1.5])
def test_whatever_stands_under_a_secret_name_is_masked_whole(secret):
    assert masked({"password": secret}) == {"password": "[masked]"}


def test_keys_that_mask_alike_leak_nothing():
    shown = masked({"[masked]#2": "a", KEY: "b", OTHER: "c", "note": "hunter22"})

    assert "AKIA" not in str(shown) and shown["note"] == "[masked]"


@pytest.mark.parametrize("kind", [bytes, bytearray])
def test_a_secret_on_a_line_of_its_own_in_bytes_is_masked(kind):
    assert masked([kind(f"id\n{KEY}\n".encode())]) == ["[masked]"]


@pytest.mark.parametrize("kind", [bytes, bytearray])
def test_an_accented_password_that_comes_back_in_bytes_is_masked(kind):
    rewrite = mask_secrets(Call("log_in", {"password": "sésame42"}, ANA), kind("sent sésame42".encode()))
    assert rewrite.value == "[masked]"


def test_numbers_are_not_searched_as_text():
    assert masked([148210, 0.48215, None]) == [148210, 0.48215, None]
