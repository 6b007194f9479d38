from pathlib import Path

import pytest

from hexgate import HexgateContext, PolicyError, load_policy_set
from hexgate.runtime import Call
from tests.policy.asking import codes, decide, error, load

OPEN = "default_policy: {mode: allow}\n"


def folder(files):
    Path("roles").mkdir()
    for name, text in files.items():
        Path("roles", name).write_text(text)
    return "roles"


def ask(policy, tool, *roles):
    return policy.evaluate(Call(tool, {}, HexgateContext(user_id="ana", user_roles=roles)))


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "{}"])
def test_an_empty_file_denies_everything(text):
    assert not decide(text)


@pytest.mark.parametrize(
    "text",
    [
        "tools: {t: {mode: allow, constraints: [args.x < 1], constraints: []}}",
        "tools: {t: {mode: deny}, 't': {mode: allow}}",
        "consts: {a: {b: 1, b: 2}}",
    ],
)
def test_a_key_given_twice_is_refused(text):
    assert codes(text) == ["duplicate-key"]


@pytest.mark.parametrize(
    "word",
    ["NO", "on", "2024-01-31", "010", "0x10", "12:30", "1e3", "1_000", ".inf", "-.inf", ".nan", "1.0e+999"],
)
def test_a_value_that_yaml_readers_disagree_on_must_be_quoted(word):
    policy = "consts:\n  l:\n  - {}\ntools: {{t: {{mode: allow, constraints: [args.x in consts.l]}}}}"
    assert codes(policy.format(word)) == ["ambiguous-yaml"]
    assert decide(policy.format(f'"{word}"'), args={"x": word})


@pytest.mark.parametrize("name", ["no", "1001", "null", "true"])
def test_a_role_name_that_is_not_text_must_be_quoted(name):
    assert codes(f"roles: {{a: {{}}, {name}: {{}}}}") == ["ambiguous-yaml"]
    assert decide(f"roles: {{'{name}': {{{OPEN}}}}}", roles=[name])


def test_a_tag_is_never_constructed():
    assert codes("consts: {a: !!python/object/apply:os.mkdir [made]}") == ["yaml-tag"]
    assert not Path("made").exists()


def test_a_merge_yields_to_the_keys_beside_it():
    text = "tools:\n  a: &a {mode: allow, constraints: [args.x == 1]}\n  t: {mode: approval_required, <<: *a}"
    assert decide(text, args={"x": 1}).outcome == "approval_required"
    assert decide(text, args={"x": 2}).outcome == "deny"


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named_as_the_cause(encoding):
    Path("p.yaml").write_text(f"# café\n{OPEN}", encoding)
    with pytest.raises(PolicyError, match="line 1 is not UTF-8"):
        load_policy_set("p.yaml")


def test_the_hash_follows_the_text_and_not_its_line_ends():
    assert load(OPEN).hash == load("\ufeff" + OPEN.replace("\n", "\r\n")).hash != load("").hash


def test_a_folder_has_a_role_for_each_file():
    files = {"base.yaml": "is_mixin: true\ntools: {t: {mode: allow}}", "ops.yml": "inherits: [base]"}
    files |= {"default.yml": "", "ops.test.yaml": "[", ".#ops.yaml": "[", "notes.txt": "["}
    policy = load_policy_set(folder(files))
    decision = ask(policy, "t", "ops")
    assert set(policy.roles) == {"default", "ops"}
    assert (decision.allowed, Path(decision.file).name, decision.line) == (True, "base.yaml", 2)
    assert not ask(policy, "t", "base")


def test_a_forbid_in_one_role_file_binds_every_role():
    policy = load_policy_set(folder({"admin.yaml": OPEN, "viewer.yaml": "forbid: [{tools: [drop]}]"}))
    assert ask(policy, "read", "admin")
    assert not ask(policy, "drop", "admin")


def test_renaming_a_role_file_changes_the_hash():
    before = load_policy_set(folder({"admin.yaml": OPEN})).hash
    Path("roles/admin.yaml").rename("roles/default.yaml")
    assert load_policy_set("roles").hash != before


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, [("roles", "no-roles")]),
        ({"a.yaml": "", "a.yml": ""}, [("a.yml", "duplicate-key")]),
        ({"a.yaml": "[", "b.yaml": "roles: {}"}, [("a.yaml", "yaml"), ("b.yaml", "unknown-key")]),
    ],
)
def test_the_faults_of_a_folder_name_their_files(files, expected):
    with pytest.raises(PolicyError) as caught:
        load_policy_set(folder(files))
    assert [(Path(fault.span.file).name, fault.code) for fault in caught.value.faults] == expected


def test_one_error_lists_every_fault_in_order_with_its_place_and_a_fix():
    text = """\
tools:
  a: {mode: alow, contraints: []}
  b:
    mode: allow
    constraints:
      - args.x == 1 and arg.x < 2
      - 'args.env = "dev"'
      - args.x < true
  a: {}
consts: {countries: [SE, NO]}
"""
    assert (
        str(error(text))
        == """\
p.yaml:2:13: error[unknown-value]: `alow` is not a known mode
  2 |   a: {mode: alow, contraints: []}
    |             ^^^^
  help: the closest name is `allow`

p.yaml:2:19: error[unknown-key]: a rule has no key `contraints`
  2 |   a: {mode: alow, contraints: []}
    |                   ^^^^^^^^^^
  help: the closest name is `constraints`

p.yaml:6:25: error[unknown-name]: `arg.x` is not a known name
  6 |       - args.x == 1 and arg.x < 2
    |                         ^^^^^
  help: the closest name is `args`

p.yaml:7:19: error[syntax]: expected a comparison, such as `== true`, found `=`
  7 |       - 'args.env = "dev"'
    |                   ^
  help: the comparisons are ==, !=, <, <=, > and >=

p.yaml:8:18: error[wrong-type]: this is a boolean
  8 |       - args.x < true
    |                  ^^^^
  help: `<` orders two numbers or two strings

p.yaml:9:3: error[duplicate-key]: `a` is given twice
  9 |   a: {}
    |   ^
  help: merge it with the one on line 2

p.yaml:10:26: error[ambiguous-yaml]: YAML readers disagree on `NO`
  10 | consts: {countries: [SE, NO]}
     |                          ^^
  help: for text, quote it: "NO"; else write true, false or a plain finite number"""
    )


@pytest.mark.parametrize(
    ("text", "line", "underlined", "help"),
    [
        ("constraints:\n- >\n  args.a == 1\n  and argz.b == 2\n", 4, "argz.b", "`args`"),
        ("# é\r\nconstraints: ['\"é😀\" == argz.b']\r\n", 2, "argz.b", "`args`"),
        ("roles:\n  viewer: {}\n  ops: {inherits: [veiwer]}", 3, "veiwer", "`viewer`"),
        ("roles:\n  a: {inherits: [a]}", 2, "inherits", "mixin"),
        ("constraints:\n- args.env == prod", 2, "prod", '"prod" for a string'),
        ("constraints: args.x == 1", 1, "args.x == 1", "after `- `"),
        ("tools:\n\tt: {}", 2, "\t", "spaces, not tabs"),
        ("tools:\n  *_logs: {}", 2, "*_logs", "quote a name"),
        ("constraints:\n- args.x\xa0== 1", 2, "\xa0", "no-break space"),
        ("- a", 1, "-", "write a mapping"),
    ],
)
def test_a_fault_underlines_its_cause(text, line, underlined, help):
    (fault,) = error(text).faults
    _, number, column, width = fault.span
    assert (number, text.splitlines()[number - 1][column - 1 :][: width or 1]) == (line, underlined)
    assert help in fault.help


def test_a_fault_shows_control_characters_as_escapes():
    message = str(error('"\\e[2J\u202e": 1'))
    assert "\\x1b[2J\\u202e" in message
    assert all(line.isprintable() for line in message.split("\n"))


def test_a_role_file_counts_whatever_the_case_of_its_suffix():
    policy = load_policy_set(folder({"ops.yaml": OPEN, "Freeze.YAML": "forbid: [{tools: [deploy]}]"}))

    assert ask(policy, "read", "ops").allowed and not ask(policy, "deploy", "ops").allowed


@pytest.mark.parametrize(("word", "places"), [("caf\xe9", []), ("cafe\u0301", [(3, 56)])], ids=ascii)
def test_an_accent_that_would_not_match_what_callers_send_is_pointed_out(word, places):
    policy = load(f"# e\u0301\ntools:\n  t: {{mode: allow, constraints: ['args.customer != \"{word}\"']}}")

    assert [(each.span.line, each.span.column) for each in policy.warnings] == places
