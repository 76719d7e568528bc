"""The README and the manual: their code runs, and their links lead somewhere.

A page's `python` and `bash` blocks run in order, in one Python and one shell, in a folder that holds only the files of
`kmdr example`. Blocks marked otherwise, such as `console`, are not run.
"""

import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.processes import ROOT, clean_environment, started
from tests.support.servers import server_in

PAGES = [ROOT / "README.md", ROOT / "notebooks" / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^(?P<indent> *)```(?P<language>\w*).*\n(?P<code>(?:.*\n)*?) *```$", re.MULTILINE)
LINK = re.compile(r"""\]\(<?([^)>\s]+)|\b(?:src|href)=["']([^"']+)|^\[[^\]]+\]: +(\S+)""", re.MULTILINE)
SERVICE = re.compile(r"(?:127\.0\.0\.1|localhost):8000")

# Each interpreter reads the names of files, runs them, and says when one is done. A failure ends it.
DONE = "-- end of block --"
PYTHON = f"""
for _block in map(str.strip, __import__("sys").stdin):
    exec(compile(__import__("pathlib").Path(_block).read_bytes(), _block, "exec"))
    print("{DONE}")
"""
BASH = f'while read -r _block; do source "$_block" </dev/null; echo "{DONE}"; done'
INTERPRETERS = {"python": [sys.executable, "-u", "-c", PYTHON], "bash": ["bash", "-euo", "pipefail", "-c", BASH]}


def blocks_of(page):
    """(language, line, code) for each block that is to be run."""
    text = page.read_text(encoding="utf-8")
    return [
        (it["language"], text.count("\n", 0, it.start()) + 1, re.sub(f"(?m)^{it['indent']}", "", it["code"]))
        for it in FENCE.finditer(text)
        if it["language"] in INTERPRETERS
    ]


def run_page(page, folder, address):
    """Runs the blocks in `folder`, against the service at `address`, and returns what they printed."""
    settings = {"cwd": folder, "env": clean_environment(MPLBACKEND="agg"), "errors": "replace", "bufsize": 1}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    printed = []
    with ExitStack() as stack:
        running = {name: stack.enter_context(started(it, **settings, **pipes)) for name, it in INTERPRETERS.items()}
        for language, line, code in blocks_of(page):
            script = folder.parent / f"{page.name}.{language}"
            script.write_text("\n" * line + SERVICE.sub(address, code), encoding="utf-8")  # errors give the page's line
            print(script, file=running[language].stdin)
            for output in running[language].stdout:
                printed.append(output.removesuffix(DONE + "\n"))
                if printed[-1] != output:
                    break
            else:
                pytest.fail(f"the block at {page.name}:{line} failed:\n{code}\n{''.join(printed)[-4000:]}", False)
    return "".join(printed)


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"(?m)^#+ +(.+?) *$", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    def resolves(link):
        parts = urlsplit(link)
        if parts.scheme or parts.netloc:
            return True
        target = page.parent / unquote(parts.path) if parts.path else page
        if parts.fragment and target.suffix == ".md" and target.is_file():
            return unquote(parts.fragment) in anchors_of(target)
        return target.exists()

    links = ["".join(found) for found in LINK.findall(re.sub(r"`[^`]*`", "", prose_of(page)))]
    return [link for link in links if not resolves(link)]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with server_in(tmp_path_factory.mktemp("service"), device="auto") as server:
        yield urlsplit(server.url).netloc


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    subprocess.run([sys.executable, "-m", "kmdr_service", "example", folder], env=clean_environment(), check=True)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=name_of)
def test_the_code_runs(page, examples, address, tmp_path):
    if "import tritonclient" in page.read_text(encoding="utf-8"):
        pytest.importorskip("tritonclient")
    run_page(page, shutil.copytree(examples, tmp_path / "work"), address)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_images_resolve(page):
    assert broken_links(page) == []


def write_page(folder, *blocks):
    (folder / "work").mkdir()
    (folder / "page.md").write_text("".join(f"```{language}\n{code}\n```\n" for language, code in blocks))
    return folder / "page.md", folder / "work"


def test_blocks_share_their_variables_and_files(tmp_path):
    blocks = [
        ("bash", "URL=127.0.0.1:8000"),
        ("python", "word = 'seen'"),
        ("console", "false"),
        ("bash", "printf $URL > url"),
        ("python", "print(word, open('url').read(), end='')"),
    ]
    assert run_page(*write_page(tmp_path, *blocks), "elsewhere") == "seen elsewhere"


@pytest.mark.parametrize("block", [("bash", "false | cat\ntrue"), ("python", "1 / 0")])
def test_a_failing_block_is_named(tmp_path, block):
    with pytest.raises(pytest.fail.Exception, match=r"page\.md:4 failed"):
        run_page(*write_page(tmp_path, ("bash", "true"), block), "")


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text('# After `fit`\n[a](#after-fit) [b](page.md#before) ![c](c.png) <img src="d.png"> `[e](e)`')
    assert broken_links(page) == ["page.md#before", "c.png", "d.png"]
