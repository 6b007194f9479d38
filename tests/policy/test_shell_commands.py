import random
import shutil
import subprocess

import pytest

from hexgate.policy.engine.shell_commands import MAX_COMMAND_CHARACTERS, command_words, is_command

GIT = command_words("git log")


@pytest.mark.parametrize(
    "rest",
    [
        *("", " ", "\t-n 3", ' -m "a; b"', " '$(x) `y` * ~ !z'", r" a\;b \$HOME \*", r' "\$x \`y\`"', " ''"),
        *(" HEAD~1", " HEAD^", " stash@{0}", " {}", " issue#1", " --format=%h", " A=b", " é", ' "Done!"'),
        *(' "5$"', " a$", " a!=b", " '{a,b}'", " {a','b}", " ''~", " ''#"),
    ],
)
def test_a_plain_command_with_those_words_passes(rest):
    assert is_command("git log" + rest, GIT) is True


@pytest.mark.parametrize(
    "rest",
    [
        *("; x", ";", " && x", " || x", " | x", " &", " > f", " 2>&1", " < f", " <<E", " <(x)", " (x)"),
        *(
            " $X",
            " ${X}",
            ' "$X"',
            " $(x)",
            ' "$(x)"',
            " `x`",
            ' "`x`"',
            " $((1))",
            " $[1]",
            " $'a'",
            ' $"a"',
        ),
        *(" ~", " ~root/a", " a=~", " a=b:~/c", " {a,b}", " x{1..3}", " {a,'b'}", " *", " a?", " [ab]"),
        *(
            " !!",
            ' "!x"',
            " !$",
            " # x",
            "\n",
            "\nx",
            " \\\nx",
            " 'a\nb'",
            "\rx",
            " \0",
            " '\x15x'",
            " \ud800",
        ),
        *(" 'a", ' "a', " \\", r' "a\"', "s", "-x", "\u00a0x", " " + "a" * MAX_COMMAND_CHARACTERS),
    ],
    ids=lambda rest: ascii(rest[:20]),
)
def test_anything_that_the_shell_would_act_on_is_false(rest):
    assert is_command("git log" + rest, GIT) is False


def test_words_are_compared_after_their_quotes_are_removed():
    assert is_command("  'git'   l\"o\"\\g -1", GIT)
    for line in (
        "",
        "git",
        "'git log'",
        "A=b git log",
        "/bin/git log",
        "git -c a=b log",
        "Git log",
        "! git log",
    ):
        assert is_command(line, GIT) is False


def test_a_list_is_taken_word_for_word():
    assert is_command(["git", "log", "--grep", "a; $b\n"], GIT) is True
    for words in ([], ["git"], ["git log"], ["git", "'log'"], ["git", "log", "\0"]):
        assert is_command(words, GIT) is False


@pytest.mark.parametrize("value", [None, 1, True, b"git log", {"git": "log"}, ["git", "log", 1], [["git"]]])
def test_other_values_are_unknown(value):
    assert is_command(value, GIT) is None


@pytest.mark.parametrize(
    "prefix", ["", " ", "''", "a; b", "git *", "A=b git", "time git", "! a", "'a", "~/a", "^a"]
)
def test_a_prefix_that_is_not_a_plain_command_is_refused(prefix):
    with pytest.raises(ValueError, match=r"empty|not one plain command"):
        command_words(prefix)


@pytest.mark.parametrize("shell", [["sh"], ["bash"], ["bash", "--posix"]], ids=" ".join)
def test_a_real_shell_finds_the_same_words_in_each_plain_line(shell, tmp_path):
    if not shutil.which(shell[0]):
        pytest.skip(f"{shell[0]} is not installed")
    (tmp_path / "a").touch()
    chance = random.Random(15)
    pieces = [*"aab1   ''\"\"\\\\$!~#{},=:*?[]^%@-+\té;", "..", "a=", "{a", "b}"]
    lines = {}
    while len(lines) < 4000:
        line = "words " + "".join(chance.choices(pieces, k=chance.randint(1, 9)))
        if is_command(line, ("words",)):
            lines[line] = list(command_words(line)[1:])
    script = "words() { for each; do printf '%s\\0' \"$each\"; done; echo; }\n" + "\n".join(lines)

    done = subprocess.run(
        shell, input=script, capture_output=True, encoding="utf-8", cwd=tmp_path, check=True
    )

    printed = [each.split("\0")[:-1] for each in done.stdout.split("\n")[:-1]]
    assert dict(zip(lines, printed, strict=True)) == lines
