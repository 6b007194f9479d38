import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.running import new_token
from tests.support.postgres import unavailable

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
HOSTILE = '"><img src=x onerror="window.hit=1"><script>window.hit=1</script>{{7*7}} a\u202etxt.exe\x1b\u200b\u3164\nend'


@pytest.fixture
async def page(server):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        unavailable("there is no browser here: install the package chromium")
    from playwright.async_api import async_playwright

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=FLAGS)
        page = await browser.new_page(base_url=server.url)
        page.set_default_timeout(20_000)
        page.faults = []
        page.on("pageerror", lambda error: page.faults.append(error))
        page.on("console", lambda note: note.type == "error" and page.faults.append(note.text))
        page.on("request", lambda sent: sent.url.startswith(server.url) or page.faults.append(sent.url))
        await page.goto("/approvals")
        await page.get_by_label("Token").fill(new_token(roles=["lead"], admin=True))
        await page.keyboard.press("Enter")
        await page.wait_for_url("**/approvals")
        yield page
        await browser.close()
    assert page.faults == []


def aside(function, *arguments, **options):
    """The agent's calls block, so they get a thread that has no event loop."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments, **options).result()


async def test_a_held_call_appears_is_approved_by_keyboard_and_then_runs(ops, page):
    held = aside(ops.holds, "v2")
    await page.get_by_label("Reason").fill("looks right")
    await page.keyboard.press("Enter")
    assert ops.runner.control.request(held).status == "pending"

    for key in ("Tab", "Tab", "Enter"):
        await page.keyboard.press(key)
    await page.get_by_text("dana approved").wait_for()
    aside(ops.resumes, held)

    assert ops.ran == [("deploy", "v2")]
    assert ops.runner.control.request(held).answer_reason == "looks right"


async def test_a_new_request_does_not_move_the_one_that_is_being_read(ops, page):
    first = aside(ops.holds, "first")
    await page.reload()
    aside(ops.holds, "second")
    await page.get_by_role("link", name="Show what has changed").wait_for()

    await page.get_by_role("button", name="Deny").click()
    await page.get_by_text("dana denied").wait_for()

    assert [each.id for each in ops.runner.control.requests("denied")] == [first]


async def test_hostile_text_is_inert_and_visible_on_every_page_at_a_phones_width(ops, page):
    held = aside(ops.holds, HOSTILE + "w" * 300, user=HOSTILE, session="<b>s\u202e")
    ops.runner.control.ban(user=HOSTILE, reason=HOSTILE)
    await page.set_viewport_size({"width": 360, "height": 700})

    async def look():
        text = await page.locator("main").text_content()
        assert "<script>window.hit=1</script>{{7*7}} a\\u202etxt.exe" in text, page.url
        assert not set(text) & set("\u202e\x1b\u200b\u3164")
        assert (
            await page.evaluate("[window.hit, document.querySelector('main script, img[src=x]')]")
            == [None] * 2
        )
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, page.url

    for path in ("/approvals", "/decisions", "/sessions", "/controls", f"/approvals/{held}"):
        await page.goto(path)
        await look()
    marked = await page.locator(".arguments mark").all_text_contents()
    assert marked == ["\\u202e", "\\u001b", "\\u200b", "\\u3164", "\\n"]
    for step in (".facts a", ".timeline .tool", "text=Explain under"):
        await page.locator(step).first.click()
        await page.wait_for_load_state()
        await look()
    await page.goto("/controls")
    await page.get_by_role("button", name="Lift").click()
    await page.get_by_text("No user, agent or tool is banned").wait_for()


async def test_decisions_arrive_live_are_filtered_and_open_to_their_rule(ops, page):
    await page.goto("/decisions")
    aside(ops.does, "read", "wipe")
    await page.locator(".ranking").get_by_text("wipe").wait_for()

    await page.locator("select").select_option("deny")
    await page.get_by_role("button", name="Filter").click()
    await page.wait_for_url("**outcome=deny**")
    await page.locator(".rows .tool").click()

    assert "wipe: {mode: deny}" in await page.locator(".deciding").text_content()
    await page.get_by_role("button", name="Explain under").click()
    assert await page.locator("#explanation .badge").text_content() == "Denied"
