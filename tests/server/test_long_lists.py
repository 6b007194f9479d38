"""Lists that are longer than a page."""

import re
import threading
import time
from decimal import Decimal
from html import unescape

from hexgate.limits import budgets
from hexgate.runtime.decision import Limit
from tests.server.running import eventually

LIMITS = [Limit("pay", ("amount",), Decimal(5000), "user", window) for window in (60, None)]


def spend(control, amounts, ago=0):
    def work(tx):
        for user, amount in amounts.items():
            tally = budgets.Tally(tx, budgets.buckets(tuple(LIMITS), user, "", "", "", ""), time.time() - ago)
            tally.spend(LIMITS, {"amount": amount})

    control.store.write(work)


def names(client, path, pattern):
    return eventually(lambda: re.findall(pattern, client.get(path).text))


def test_the_fullest_budgets_are_found_among_all_and_any_other_by_search(each_store, server):
    control, client = server.services.control, server.person()
    spend(control, {"Åsa": 3}, ago=100)
    spend(control, {f"user{number}": number for number in range(10, 1210)} | {"Åsa": 2})

    shown = [names(client, f"/controls?budgets={at}", r">user(\d+)<") for at in (1, 2)]
    second = client.get("/api/budgets?limit=2&page=2").json()
    searched = client.get("/api/budgets?search=åS").json()

    assert shown[0] + shown[1] == [str(number) for number in range(1209, 1184, -1) for _ in LIMITS]
    assert ([each["used"] for each in second["budgets"]], second["more"]) == (["1208", "1208"], True)
    assert [(each["window"], each["used"]) for each in searched["budgets"]] == [(None, "5"), (60, "2")]
    assert names(client, "/controls?search=åS", ">(Åsa|user.*?)<small") == ["Åsa", "Åsa"]


def test_bans_can_be_seen_while_the_budgets_are_still_being_read(server, monkeypatch):
    control, client, done = server.services.control, server.person(), threading.Event()
    control.ban(user="gus")
    monkeypatch.setattr("hexgate.server.budgets.in_use", lambda *_: [] if done.wait(20) else None)

    text = client.get("/controls").text
    done.set()

    assert "<b>gus</b>" in text and "Reading the budgets" in text
    assert names(client, "/controls", "Nothing has been spent")


def test_bans_are_paged_from_the_newest_and_searched(server):
    client, pattern = server.person(), r"<b>Left(\d+)</b>"
    for number in range(30):
        server.services.control.ban(user=f"Left{number}")

    following = re.search(r'href="([^"]+)">Next', client.get("/controls").text)[1]

    assert (
        names(client, "/controls", pattern) + names(client, following, pattern)
        == list(map(str, range(30)))[::-1]
    )
    assert names(client, "/controls?search=left29", pattern) == ["29"]


def test_requests_past_the_limit_are_on_further_pages_and_the_command_says_so(server, ops, cli):
    held, client = [ops.holds(text) for text in "abc"][::-1], server.person()

    pages = [client.get(f"/api/approvals?limit=2&page={at}").json() for at in (1, 2)]
    listed = cli("approvals", "list", "--limit", 2)

    assert [each["id"] for page in pages for each in page["approvals"]] == held
    assert [page["more"] for page in pages] == [True, False]
    assert re.findall(r"req_\w+", listed.stdout) == held[:2] and "newest 2" in listed.stderr


def test_sessions_past_a_page_are_reached_with_their_filter(server, ops, monkeypatch):
    monkeypatch.setattr("hexgate.server.pages.sessions._SESSIONS", 2)
    ops.does("read", user="eli", session="s0")
    for number in (1, 2, 3):
        ops.does("read", session=f"s{number}")
    client, pattern = server.person(), r">(s\d)</a>"

    following = unescape(re.search(r'href="([^"]+)">Next', client.get("/sessions?user=ana").text)[1])

    assert names(client, "/sessions?user=ana", pattern) + names(client, following, pattern) == [
        "s3",
        "s2",
        "s1",
    ]


def test_a_page_past_the_last_request_does_not_say_that_none_waits(server, ops):
    ops.holds()

    assert "Nothing is waiting" not in server.person().get("/approvals?page=2").text
