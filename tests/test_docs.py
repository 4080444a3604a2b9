"""The examples in the README and docs/ run, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
# Every other page is marked slow.
MARKS = {"README.md": (), "docs/token-level.md": pytest.mark.model}


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def program(page):
    """The page's `python` blocks as one module, each on the lines that it has in the page."""
    source = ""
    for token in parse(page):
        if token.type == "fence" and token.info.strip() == "python":
            source += "\n" * (token.map[0] + 1 - source.count("\n")) + token.content
    return source


def anchors(page):
    tokens = parse(page)
    titles = (tokens[n + 1] for n, token in enumerate(tokens) if token.type == "heading_open")
    texts = ("".join(child.content for child in title.children) for title in titles)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def broken_links(page):
    inlines = (child for token in parse(page) for child in token.children or ())
    for link in filter(None, (child.attrGet("href") or child.attrGet("src") for child in inlines)):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        has_anchor = url.fragment and target.suffix == ".md"
        if not target.exists() or (has_anchor and unquote(url.fragment) not in anchors(target)):
            yield link


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=MARKS.get(page, pytest.mark.slow))
        for page in PAGES
        if program(ROOT / page)
    ],
)
def test_examples_run(page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(program(ROOT / page), encoding="utf-8")
    # An example must not find the reader's own registry, instance or key.
    private = ("LAZY_DAGSTER_", "DAGSTER_HOME", "ANTHROPIC_API_KEY")
    env = {name: value for name, value in os.environ.items() if not name.startswith(private)}
    done = subprocess.run(
        [sys.executable, script.name], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, f"Line numbers are those of {page}.\n{done.stderr[-6000:]}"


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_lead_somewhere(page):
    assert list(broken_links(ROOT / page)) == []


def test_a_page_is_read_as_it_is_rendered(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `b`, c\n```py\nno\n```\n- item\n  ```python\n  yes\n  ```\n\n"
        "[a](#a-b-c) [b](page.md#gone) ![c](gone.png) `[d](code)` [e](https://example.com)\n"
    )
    assert program(page) == "\n" * 6 + "yes\n"
    assert list(broken_links(page)) == ["page.md#gone", "gone.png"]
