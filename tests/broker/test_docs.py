"""The Python samples of the README and the manual run, and their links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.support.doc_samples import uses_client

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The tutorial's samples are several files, and test_tutorial.py runs them.
WITH_SAMPLES = [it for it in PAGES if "```python" in it.read_text() and it.name != "tutorial.md"]
_FENCED = re.compile(r"^( *)```.*?^\1```", re.MULTILINE | re.DOTALL)
_LINK = re.compile(r"\]\(([^)\s]+)|^\[[^]]+\]: +(\S+)|(?:src|href)=\"([^\"]+)", re.MULTILINE)


@pytest.mark.parametrize("page", WITH_SAMPLES, ids=lambda it: it.name)
def test_a_pages_samples_run_from_top_to_bottom(page, request, tmp_path):
    """In a process of its own, because samples set global things such as a tracer."""
    brokers = [request.getfixturevalue("brokers")] if uses_client(page) else []
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.doc_samples", page, tmp_path, *brokers],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]


def prose(page):
    return _FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    found = set(re.findall(r"<a (?:id|name)=\"([^\"]+)", prose(page)))
    for heading in re.findall(r"^#+ +(.*?) *$", prose(page), re.MULTILINE):
        words = re.sub(r"\]\([^)]*\)|[^\w\- ]", "", heading.lower()).replace(" ", "-")
        found.add(
            next(it for n in range(99) if (it := f"{words}-{n}" if n else words) not in found)
        )
    return found


def broken_links(page):
    for match in _LINK.finditer(re.sub(r"`[^`\n]*`", "", prose(page))):
        link = match[match.lastindex]
        if re.match(r"[a-z]+:", link):
            continue
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (
            anchor and target.suffix == ".md" and anchor not in anchors(target)
        ):
            yield link


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda it: it.name)
def test_relative_links_and_anchors_resolve(page):
    assert list(broken_links(page)) == []


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "a.md"
    good, bad = ["#the-why-op", "a.md#the-why-op-1", "https://example.com"], ["b.md", "a.md#why"]
    page.write_text("# The `why` op\n# The why op\n" + " ".join(f"[x]({it})" for it in good + bad))
    assert list(broken_links(page)) == bad
