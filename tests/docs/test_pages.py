"""The manual's examples run, and its links lead somewhere.

A page's Python blocks run in order, as one program, in an empty folder. A block after
`<!-- file: NAME -->` is written to that file instead, and one after `<!-- skip -->` is only compiled.
"""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)^(?:<!-- (skip|file: \S+) -->\n+)?```(\w*)\n(.*?)^```$")
RUN = """
import ast, asyncio, inspect, sys
namespace = {"__name__": "__main__"}
loop = asyncio.new_event_loop()
for number, block in enumerate(ast.literal_eval(sys.stdin.read()), 1):
    result = eval(compile(block, f"<block {number}>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
    if inspect.iscoroutine(result):
        loop.run_until_complete(result)
"""


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def run_page(page):
    program = []
    for marker, language, text in blocks(page):
        if marker.startswith("file: "):
            write = f"_file.parent.mkdir(parents=True, exist_ok=True); _file.write_text({text!r}, 'utf-8')"
            program.append(f"import pathlib; _file = pathlib.Path({marker[6:]!r}); {write}")
        elif language == "python":
            compile(text, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            program += [] if marker else [text]
    done = subprocess.run(
        [sys.executable, "-c", RUN], input=ascii(program), capture_output=True, text=True, timeout=180
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in PAGES
        if page.name != "quickstart.md" and any(block[1] == "python" for block in blocks(page))
    ],
    ids=lambda page: page.name,
)
def test_the_python_examples_run(page):
    run_page(page)


def test_the_quickstart_prints_what_it_says_and_its_commands_work(cli):
    page = ROOT / "docs/quickstart.md"
    (printed,) = [text for _, language, text in blocks(page) if language == "text"]

    assert run_page(page) == printed
    assert "deny" in cli("audit", "list").stdout
    assert cli("audit", "verify", "--public-key", cli("audit", "key").stdout.strip()).returncode == 0


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
