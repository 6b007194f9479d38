import posixpath
import random
from urllib.parse import urlsplit

import httpx
import pytest

from hexgate import PolicyEnforcer
from hexgate.policy.engine.locations import scope_test
from tests.policy.asking import allowing, codes, decide, load, truth


def scoped(**scope):
    return {"tools": {"t": {"mode": "allow", "file_scope": {"arg": "p", **scope}}}}


def passes(path, **scope):
    return decide(scoped(**scope), args={"p": path}).allowed


@pytest.mark.parametrize(
    "path", ["docs/a", "docs/a/b", "./docs//a", "docs/x/../a", "docs\\a", "docs/.hidden"]
)
def test_an_allowed_folder_admits_all_below_it(path):
    assert passes(path, allowed_paths=["docs/**"])


@pytest.mark.parametrize(
    "path",
    [
        *("/etc/docs/a", "/docs/a", "x/docs/a", "../../docs/a", "docs/..", "docs/../a", "docs/a/../../b"),
        *(
            "docs",
            "docs-old/a",
            ".docs/a",
            "DOCS/a",
            "docs\\..\\a",
            "docs/a\\b/../../c",
            "C:docs/a",
            "~/docs/a",
        ),
        *("docs/a\0", " docs/../docs/a", "docs/.. ", "docs/\ud800", "", " ", None, 1, [], b"docs/a"),
    ],
    ids=ascii,
)
def test_an_allowed_folder_admits_nothing_else(path):
    assert not passes(path, allowed_paths=["docs/**"])


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        *((pattern, path) for pattern in (".env", "*.env", "**/.env") for path in (".env", "/app/.env")),
        *(
            (".env", path)
            for path in ("./.env", ".env/", ".env/.", "a/../.env", " .env\n", "a\\.env", "a\n/.env")
        ),
        (".git/**", ".git/config"),
        (".git", "vendor/.git/hooks/pre-commit"),
        ("secrets/**", "secrets/a/b"),
        ("secrets/**", "secrets"),
        *(("/etc/**", path) for path in ("/etc/passwd", "//etc/passwd", "/../etc/passwd", "/tmp/../etc/x")),
        *(
            ("/etc/**", path)
            for path in ("../etc/passwd", "file:/etc/passwd", "file:///etc/passwd", "~/../x")
        ),
        ("key[0-9]", "key7"),
        ("key[!-z]", "keya"),
        ("key[!a]", "keyA"),
        *((".env", path) for path in (".ENV", "a/.Env", ".env.", ".env. .", ".env::$DATA", ".env :x")),
        *(
            (".git/config", path)
            for path in (".GIT/Config", ".git./config", ".git::$INDEX_ALLOCATION/config")
        ),
        ("*.PEM", "k.pem"),
        ("[a-c].key", "B.KEY"),
        (".ssh", ".\u017fsh"),
        ("C:/Users/**", "c:\\USERS\\ana"),
        *(
            (pattern, path)
            for pattern in ("cl\xe9s", "cle\u0301s", "CL\xc9S")
            for path in ("cl\xe9s", "cle\u0301s", "Cl\xc9s", "CLE\u0301S")
        ),
    ],
)
def test_a_denied_pattern_denies_each_spelling(pattern, path):
    assert not passes(path, denied_paths=[pattern])
    assert passes("/src/main.py", denied_paths=[pattern])


@pytest.mark.parametrize("path", [".env.example", ".envrc", "env", "a.env", "cles"])
def test_a_denied_name_leaves_other_names_alone(path):
    assert passes(path, denied_paths=[".env", "cl\xe9s"])


def test_a_star_stays_in_its_segment_and_other_characters_are_literal():
    assert passes("a.md", allowed_paths=["*.md"])
    assert not passes("x/a.md", allowed_paths=["*.md"])
    assert not passes("axmd", allowed_paths=["*.md"])
    assert not passes("a", allowed_paths=["a|b", "(a)", "a+"])


def test_denied_beats_allowed_and_every_named_argument_is_checked():
    policy = scoped(arg=["src", "to.path"], allowed_paths=["docs/**"], denied_paths=["*.pem"])
    assert decide(policy, args={"src": "docs/a", "to": {"path": "docs/b"}})
    assert not decide(policy, args={"src": "docs/a", "to": {"path": "docs/b.pem"}})
    assert not decide(policy, args={"src": "docs/a"})


def held(path, *patterns):
    """The outcome when `patterns` need approval, and other paths are allowed."""
    tiers = [
        {"mode": "approval_required", "file_scope": {"arg": "p", "allowed_paths": patterns}},
        {"mode": "allow"},
    ]
    return decide({"tools": {"t": tiers}}, args={"p": path}).outcome.value


@pytest.mark.parametrize(
    "path", ["secrets/db.txt", "db.txt", "repo/secrets/db.txt", ".", "C:db.txt", "D:/repo/secrets/a"]
)
def test_no_path_that_may_be_in_a_denied_absolute_folder_passes(path):
    decision = decide(scoped(denied_paths=["/repo/secrets/**"]), args={"p": path})
    assert not decision and "absolute path" in decision.reason


def test_a_path_from_the_root_may_be_on_the_denied_drive():
    assert not passes("\\Users\\ana", denied_paths=["C:/Users"])
    assert passes("D:/Users/ana", denied_paths=["C:/Users"])


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        (".github/**", ".github/ci.yml", "approval_required"),
        *(
            (".github/**", path, "deny")
            for path in ("/repo/.github/ci.yml", "C:\\r\\.github\\a", ".GitHub/a")
        ),
        *((".github/**", path, "allow") for path in ("src/a.py", "/repo/src/a.py", "src/.github/a")),
        *(("/repo/.github/**", path, "deny") for path in (".github/ci.yml", "ci.yml", "C:/repo/.github/a")),
        ("/repo/.github/**", "/repo/src/a.py", "allow"),
        (".github/", ".github/ci.yml", "deny"),
        (".github/**", [".github/a", ".github/b"], "approval_required"),
        (".github/**", ["src/a", "src/b"], "allow"),
        *((".github/**", paths, "deny") for paths in (["src/a", ".github/b"], ["src/a", 1], [])),
    ],
)
def test_a_path_that_may_be_in_a_stricter_tier_never_reaches_a_looser_one(pattern, path, expected):
    assert held(path, pattern) == expected


def test_a_path_in_the_other_form_still_reaches_a_stricter_tier():
    tiers = [scoped(allowed_paths=["docs/**"])["tools"]["t"], {"mode": "approval_required"}]
    for path in ("/repo/docs/a", ["docs/a", "src/b"]):
        assert decide({"tools": {"t": tiers}}, args={"p": path}).outcome == "approval_required"


def test_relative_allowed_paths_beside_an_absolute_denial_warn():
    assert [each.code for each in load(scoped(allowed_paths=["a/**"], denied_paths=["/b"])).warnings] == [
        "mixed-paths"
    ]
    assert not load(scoped(allowed_paths=["/a/**"], denied_paths=["/a/b", "*.pem"])).warnings


def test_a_path_is_judged_as_it_is_with_a_dot_after_it():
    pick = random.Random(0)
    test = scope_test(("a/*", "/a/**", "a a"), ("a/a.a", "aa"))
    paths = ["".join(pick.choices("aaa//.. ", k=pick.randint(1, 7))) for _ in range(20_000)]
    paths = [path for path in paths if path == path.strip()]
    assert {test(path) for path in paths} == {True, False, None}
    assert [path for path in paths if test(path) != test(path + "/.")] == []


def test_each_path_of_a_list_must_be_in_scope():
    scope = {"allowed_paths": ["docs/**"], "denied_paths": ["*.pem"]}
    assert passes(["docs/a", "docs/b"], **scope)
    for other in ("docs/k.pem", "src/a", "../docs/a", None, ["docs/b"]):
        assert not passes(["docs/a", other], **scope)


@pytest.mark.parametrize("key", ["allowed_paths", "denied_paths"])
@pytest.mark.parametrize(
    "pattern",
    [
        *(
            "$HOME/.ssh/**",
            "${HOME}/a",
            "/home/$USER/a",
            "/home/$user",
            "$(pwd)/a",
            "%APPDATA%\\a",
            "$env:TEMP/a",
        ),
        *(
            "*.{pem,key}",
            "/home/{user}/**",
            "a{1..3}",
            "!secrets/**",
            " !a",
            "!(a)",
            "*.@(pem|key)",
            "*.pem, *.key",
        ),
        *("app/[tenant]/a.ts", "[team-slug]", "app/[...slug]/**", "[[lang]]/a", "app/\\[id\\]/a"),
        *("key[^a]", "[[:alpha:]]", "^secrets/.*", ".*\\.pem", "*.pem$", "src/**.pem", "a**/b"),
    ],
)
def test_a_pattern_in_another_syntax_does_not_load(key, pattern):
    assert codes(scoped(**{key: [pattern]})) == ["bad-pattern"]


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("app/[[]tenant]/*", "app/[tenant]/a.ts"),
        ("pages/[id].tsx", "pages/[id].tsx"),
        ("[$]HOME/[{]a}", "$HOME/{a}"),
        ("./!a", "!a"),
        ("[a-z]/[0-9]/[Ss]ecret.[ch]", "a/1/Secret.c"),
        *((name, name) for name in ("A$Inner.class", "$id.tsx", "app/(shop)/a, b", "%C3%A9", "a!")),
    ],
)
def test_a_name_with_special_characters_can_be_allowed_and_denied(pattern, path):
    assert passes(path, allowed_paths=[pattern])
    assert not passes(path, denied_paths=[pattern])


def test_joined_stars_load_only_where_they_cover_all_that_they_seem_to():
    assert not passes("a/b/k.pem", denied_paths=["**.pem"])
    assert codes(scoped(allowed_paths=["**.md"])) == ["bad-pattern"]


@pytest.mark.parametrize("folder", ["$HOME/.ssh", "/home/*/.ssh", "/srv/{a,b}"])
def test_within_takes_no_folder_that_would_need_expanding(folder):
    assert codes(allowing(f'not within(args.p, "{folder}")')) == ["bad-pattern"]


def test_a_scope_with_no_known_argument_warns_and_denies():
    policy = {"tools": {"t": {"mode": "allow", "file_scope": {"allowed_paths": ["**"]}}}}
    assert [warning.code for warning in load(policy).warnings] == ["no-path-argument"]
    assert not decide(policy, args={"path": "a", "file_path": "a"})


@pytest.mark.parametrize("pattern", ["", "../a", "~/.ssh", "[z-a]", "s3://bucket/*"])
def test_a_pattern_that_cannot_be_used_does_not_load(pattern):
    assert codes(scoped(denied_paths=[pattern])) == ["bad-pattern" if pattern else "wrong-type"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        *((path, True) for path in ("/srv", "/srv/", "/srv/a/../b", "/srv/..a")),
        *((path, False) for path in ("/srv/../etc/x", "/srv2/a", "/srv/..", "/", "/SRV/a")),
        *((path, None) for path in ("srv/a", "/srv/..\\etc", "\\srv\\a", "/srv\\a", " /srv/a", "/srv/\0", 1)),
    ],
)
def test_within(path, expected):
    assert truth('within(args.p, "/srv")', {"p": path}) is expected


def test_within_reads_windows_paths_that_have_a_drive():
    assert truth('within(args.p, "C:/data")', {"p": "C:\\data\\a"}) is True
    assert truth('within(args.p, "C:/data")', {"p": "D:\\data\\a"}) is False


def test_no_path_that_passes_within_leaves_the_folder():
    pick, enforcer = random.Random(0), PolicyEnforcer(load(allowing('within(args.p, "/srv")')))
    pieces = ["/", "/", "/srv", "/srv/", "..", "/..", ".", "a", "\\", " ", "\n", "C:", "~"]
    paths = ["".join(pick.choices(pieces, k=pick.randint(1, 7))) for _ in range(20_000)]
    passed = [path for path in paths if enforcer.decide("t", {"p": path})]
    assert len(passed) > 500
    for path in passed:
        assert posixpath.normpath(posixpath.join("/work", path)).lstrip("/").split("/")[0] == "srv", path


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        *((url, True) for url in ("https://good.test", "HTTP://GOOD.test.:8/a?b", "wss://u:p@good.test/")),
        ("https://good.test@evil.test/", False),
        ("https://good.test:1@evil.test/", False),
        ("https://good.test.evil.test/", False),
        ("https://evil.test#@good.test", False),
        ("https://evil.test/https://good.test", False),
        ("https://evil.test\\@good.test/", None),
        ("https://a@evil.test@good.test/", None),
        ("https://good.test%2eevil.test/", None),
        ("https://good\u3002test/", None),
        ("https://good.test\n.evil.test/", None),
        ("file://good.test/etc/passwd", None),
        ("javascript://good.test/%0aalert(1)", None),
        *((url, None) for url in ("good.test", "//good.test", " https://good.test", "https:good.test", 1)),
    ],
)
def test_host(url, expected):
    assert truth('host(args.u) == "good.test"', {"u": url}) is expected


@pytest.mark.parametrize(
    "name", ["3221225985", "0xc0000201", "0300.0.2.1", "192.0.513", "192.0.2.1.", "[::ffff:c000:201]"]
)
def test_another_spelling_of_an_address_does_not_pass_a_deny_list(name):
    policy = allowing('host(args.u) not in ["192.0.2.1", "2001:db8::1"]')
    assert not decide(policy, args={"u": f"http://{name}/"})
    assert not decide(policy, args={"u": "http://[2001:DB8:0::1]/"})
    assert decide(policy, args={"u": "http://192.0.2.2/"})


@pytest.mark.parametrize("name", ["Evil.test", "https://evil.test", "evil.test:80", "*.evil.test", "[::1]"])
def test_a_deny_list_of_hosts_that_could_never_match_does_not_load(name):
    assert (
        codes(allowing(f'host(args.u) != "{name}"', f'host(args.u) not in ["{name}"]')) == ["bad-pattern"] * 2
    )


def test_url_parsers_find_the_same_host_in_every_url_that_passes():
    pick, enforcer = random.Random(0), PolicyEnforcer(load(allowing('host(args.u) == "good.test"')))
    pieces = ["good.test"] * 4 + ["evil.test", *"@@:/\\#?.;[]% \t", "80", "%40"]
    urls = {"https://" + "".join(pick.choices(pieces, k=pick.randint(1, 6))) for _ in range(20_000)}
    passed = [url for url in urls if enforcer.decide("t", {"u": url})]
    assert len(passed) > 300
    for url in passed:
        assert {urlsplit(url).hostname.rstrip("."), httpx.URL(url).host.rstrip(".")} == {"good.test"}, url
