"""What fuzzing, oversized input and files as people save them have found."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from hexgate import PolicyError, load_policy_set
from hexgate.audit import VerificationError, lines, verify_export
from hexgate.policy import bounds as budget
from hexgate.policy import document
from hexgate.policy.engine import locations
from hexgate.policy.load import rule_format
from hexgate.runtime import HexgateError, UsageError, env_file
from hexgate.signing import SigningKey
from hexgate.testing import assert_outcome
from tests.fuzz.targets import EXPORT, KEY
from tests.policy.asking import allowing, codes, error, load

HEAD = EXPORT.splitlines()[-1]
NESTED = b"[" * 1020 + b"]" * 1020


def verify(content=EXPORT, head=None):
    Path("audit.jsonl").write_bytes(content)
    return verify_export("audit.jsonl", public_keys=[KEY.did], head=head)


def folder_faults(**files):
    for name, content in files.items():
        Path(f"{name}.yaml").write_bytes(content)
    with pytest.raises(PolicyError) as caught:
        load_policy_set(".")
    return [(fault.span.file, fault.code) for fault in caught.value.faults]


def matching(*patterns):
    return allowing(
        *(f'matches(args.x{n}, "{each}")'.replace("\\", "\\\\") for n, each in enumerate(patterns))
    )


@pytest.mark.parametrize(("chain", "seq"), [("a", 0), ("a", -1), ("a" * 100_000, 1)], ids=["0", "-1", "long"])
def test_a_record_that_no_writer_could_number_or_name_is_a_short_finding(chain, seq):
    line, _ = lines.encode(chain, lines.Link(seq - 1, lines.GENESIS), "decision", {})
    with pytest.raises(VerificationError, match=r"^the first line is not a record$"):
        verify(line.encode() + b"\n" + HEAD)


@pytest.mark.parametrize("field", [b'"chain":"a-1"', b'"seq":1', b'"key":"%s"' % KEY.did.encode()])
def test_a_deeply_nested_field_in_an_export_is_a_finding(field):
    with pytest.raises(VerificationError):
        verify(EXPORT.replace(field, field.partition(b":")[0] + b":" + NESTED, 1))


@pytest.mark.parametrize(
    "head", [b"\xef\xbb\xbf" + HEAD + b"\r\n", "\ufeff" + HEAD.decode()], ids=["bytes", "text"]
)
def test_a_kept_head_may_open_with_a_byte_order_mark(head):
    assert verify(head=head).records == 4


def test_a_kept_head_is_read_whole_or_refused_for_its_size(cli):
    verify()
    for padding, status, said in ((2 << 20, 0, "OK: 4"), (16 << 20, 2, "longer than 16 MiB")):
        Path("head.json").write_bytes(b" " * padding + HEAD)
        done = cli("audit", "verify", "audit.jsonl", "--public-key", KEY.did, "--head", "head.json")
        assert done.returncode == status
        assert said in done.stdout + done.stderr


def test_a_role_file_that_is_not_utf8_is_reported_with_the_faults_of_the_others():
    found = folder_faults(a="# é".encode("cp1252"), b=b"inherits: [a]\ntools: {t: {mode: alow}}")
    assert found == [("a.yaml", "encoding"), ("b.yaml", "unknown-value")]


def test_the_files_of_a_folder_share_one_limit_on_values(monkeypatch):
    monkeypatch.setattr(document, "MAX_VALUES", 100)
    role = b"consts: {a: &a [1, 2, 3, 4, 5, 6, 7, 8, 9], b: [*a, *a, *a, *a]}"
    assert folder_faults(a=role, b=role, c=role) == [("b.yaml", "too-large")]


def test_too_many_values_are_refused_before_any_is_built(monkeypatch):
    monkeypatch.setattr(document, "MAX_VALUES", 100)
    monkeypatch.delattr(document, "_Builder")
    assert codes({"consts": {"a": [1] * 100}}) == ["too-large"]


def test_too_much_expression_text_is_refused_before_any_is_parsed(monkeypatch):
    monkeypatch.setattr(budget, "MAX_EXPRESSION_CHARACTERS", 20)
    monkeypatch.delattr(rule_format, "_parsed")
    assert codes(allowing("args.x == 1", forbid=[{"tools": ["t"], "when": "args.x == 2"}])) == ["too-large"]


def test_a_policys_patterns_share_one_budget_and_a_repeated_one_counts_once(monkeypatch):
    monkeypatch.setattr(budget, "MAX_PATTERN_COST", 20_000)
    assert load(matching(*[r"\pL{10}"] * 20)).roles
    assert codes(matching(r"\pL{10}", r"\pL{10}a")) == ["too-large"]


def test_path_patterns_spend_the_same_budget(monkeypatch):
    monkeypatch.setattr(budget, "MAX_PATTERN_COST", 1000)
    policy = {"tools": {"grep": {"mode": "allow", "file_scope": {"allowed_paths": ["a" * 1000]}}}}
    assert codes(policy) == ["too-large"]
    monkeypatch.setattr(locations, "MAX_SCOPE_CHARACTERS", 999)
    assert codes(policy) == ["bad-pattern"]


@pytest.mark.parametrize(
    "pattern",
    [
        "[" + r"\pL" * 6000 + "]",
        "(?i)" + "[!-\u9fff]{0}" * 6000,
        "a{0,1000}" * 100,
        "a?" * 50_000,
        r"\(?" * 50_000,
    ],
    ids=["classes", "folding", "repeats", "options", "brackets"],
)
def test_a_pattern_that_is_slow_to_compile_never_reaches_re2(pattern, monkeypatch):
    monkeypatch.delattr(budget, "compile_sized")
    assert codes(matching(pattern)) == ["too-large"]


def test_patterns_that_re2_gives_up_on_spend_the_budget_too(monkeypatch):
    monkeypatch.setattr(budget, "MAX_PATTERN_COST", 1_000_000)
    assert codes(matching(*(rf"\pL{{999}}{n}" for n in range(9)))) == ["bad-pattern", "too-large"]


@pytest.fixture
def environment(monkeypatch):
    def read(content):
        monkeypatch.setattr(env_file, "os", SimpleNamespace(**vars(os) | {"environ": {"SET": "outside"}}))
        Path(".env").write_bytes(content)
        env_file.load_env_file(Path(".env"))
        return env_file.os.environ

    return read


@pytest.mark.parametrize(("mark", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r"), ("", " \n\n")])
def test_an_env_file_reads_the_same_however_it_is_saved(environment, mark, end):
    written = ["A=old", "A=é # note", "SET=inside", 'export B = "${A}/${SET}/${NONE:-x}"', "BARE"]
    found = environment((mark + end.join(written)).encode())
    assert found == {"SET": "outside", "A": "é", "B": "é/outside/x"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        *(("A=é".encode(encoding), "not UTF-8") for encoding in ("cp1252", "utf-16")),
        ("A=b".encode("utf-16-le"), "not UTF-8"),
        (b"#" * (env_file.MAX_SIZE + 1), "larger than 256 KiB"),
        (b"A=x\n" + b"A=${A}${A}\n" * 20, "larger than 256 KiB"),
        (b"A=1\n'B=C'=1", "in its name"),
        (b"A=1\r\n\r\nHEXGATE_STORE: other.db", r"^\.env:3 is not NAME=value"),
        (b'HEXGATE_STORE="other.db\nA=1', r"^\.env:1 is not NAME=value"),
    ],
    ids=["cp1252", "utf-16", "utf-16-le", "long", "doubling", "name", "colon", "quote"],
)
def test_an_unusable_env_file_is_refused_with_its_cause_and_sets_nothing(environment, content, cause):
    with pytest.raises(UsageError, match=cause):
        environment(content)
    assert env_file.os.environ == {"SET": "outside"}


def test_accents_in_an_env_file_and_a_policy_work_in_an_ascii_locale(cli):
    Path("café.yaml").write_text("roles: {opérateur: {tools: {t: {mode: allow}}}}", "utf-8")
    Path(".env").write_text("HEXGATE_LOCAL_POLICY=café.yaml", "utf-8")
    done = cli("matrix", env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert (done.returncode, done.stderr) == (0, "")
    assert "rateur" in done.stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [("```yaml\ntools: {}\n```", "Markdown fence"), ("version:\xa01\ntools: {}", "no-break")],
)
def test_a_policy_pasted_from_a_page_is_refused_with_the_cause(text, cause):
    assert cause in error(text).faults[0].help


@pytest.mark.parametrize("end", [b"\r", b"\r\n", b"\n\n"])
def test_an_export_verifies_with_any_line_ending(end):
    assert verify(EXPORT.replace(b"\n", end)).records == 4


def test_a_role_file_named_on_a_mac_is_the_role_as_it_is_typed():
    for folder, role in (("typed", "invit\xe9"), ("mac", "invite\u0301")):
        Path(folder).mkdir()
        Path(folder, "default.yaml").write_text("tools: {t: {mode: allow}}")
        Path(folder, f"{role}.yaml").write_text("tools: {t: {mode: deny}}")

    assert_outcome("mac", "t", {}, roles=["invit\xe9"], expect="deny")
    assert load_policy_set("mac").hash == load_policy_set("typed").hash


def test_a_key_file_that_powershell_saved_is_refused_with_the_cause():
    KEY.save(Path("key.pem"))
    Path("key.pem").write_text(Path("key.pem").read_text(), "utf-16")

    with pytest.raises(HexgateError, match="saved as UTF-8"):
        SigningKey.load(Path("key.pem"))
