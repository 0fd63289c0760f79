"""The manual's links lead somewhere, and the README leads to every page."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them from the headings."""
    found = set()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.M):
        anchor = base = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{base}-{repeats}"
        found.add(anchor)
    return found


def links(page):
    """The relative ones, each as it is written, its file and its anchor."""
    for link in re.findall(r"\]\(([^)]*)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if not link.startswith("https://"):
            path, _, anchor = link.partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor


def broken(page):
    found = list(links(page))
    known = {file: anchors(file) for file in {file for _, file, _ in found} if is_page(file)}
    return [
        link
        for link, file, anchor in found
        if not file.exists() or (anchor and anchor not in known.get(file, ()))
    ]


def is_page(file):
    return file.suffix == ".md" and file.exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert broken(page) == []


def test_broken_links_are_found(tmp_path):
    (tmp_path / "a.md").write_text("# One, `two`\n## Same\n## Same\n```sh\n# comment\n```\n")
    (tmp_path / "b.md").write_text(
        "# Here\n[x](a.md#one-two) [x](a.md#same-1) [`x`](#here) `x[1](2)` [x](https://a.example)\n"
        "[x](a.md#comment) [two\nlines](c.md) ![x](#same)"
    )
    assert broken(tmp_path / "b.md") == ["a.md#comment", "c.md", "#same"]


def test_the_readme_links_every_page():
    assert set(PAGES[1:]) - {file for _, file, _ in links(PAGES[0])} == set()


def test_the_pages_that_the_source_names_exist():
    folders = ("client", "common", "daemon", "examples", "proto", "systemd", "tests", "tools")
    files = [ROOT / "dev", *(file for name in folders for file in (ROOT / name).rglob("*"))]
    named = {
        page.decode()
        for file in files
        if file.is_file() and "__pycache__" not in file.parts
        for page in re.findall(rb"\bdocs/[\w-]+\.md", file.read_bytes())
    }
    assert named and [page for page in named if not (ROOT / page).exists()] == []
