"""Every link in the manual leads somewhere, and every page that a tracked file names exists."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def exists(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def broken_links(page):
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [link for link in links if "://" not in link and not exists(link, page)]


def test_the_rule_rejects_what_it_should(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# The `auto` file.json\n[a](a.md#the-auto-filejson) [`b`](b.md) [c](#comment) `[d](d.md)`\n"
        "```sh\n# comment\n```\n"
    )
    assert broken_links(page) == ["b.md", "#comment"]


def test_links_and_anchors_exist():
    assert [f"{page.name}: {link}" for page in PAGES for link in broken_links(page)] == []


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_pages_that_tracked_files_name_exist():
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    search = ["git", "grep", "-IoE", r"docs/[a-z_-]+\.md(#[a-z0-9-]+)?"]
    found = subprocess.run(search, cwd=ROOT, check=True, capture_output=True, text=True).stdout.splitlines()
    assert [line for line in found if not exists(line.rpartition(":")[2], ROOT / "README.md")] == []
