"""The manual holds together."""

import re

from tests.docs.pages import PAGES, ROOT, Page, page


def anchors(page):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.+)", page.prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\((?!https?://)(.*?)\)", page.prose):
        name, _, anchor = target.partition("#")
        yield (page.path.parent / name).resolve() if name else page.path, anchor


def test_every_link_and_anchor_resolves():
    broken = [
        f"{page}: {path}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(Page(path)))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    readme = Page(ROOT / "README.md")
    assert {page.path for page in PAGES} - {path for path, _ in links(readme)} == {readme.path}


def test_the_source_files_that_guide_a_maintainer_exist():
    files = [file for top in ("sweeper", "jobs", "tests") for file in (ROOT / top).rglob("*.py")]
    for guide in (page("architecture"), Page(ROOT / "CONTRIBUTING.md")):
        named = [span for span in guide.spans if span.endswith(".py")]
        # A page may give only the end of a path.
        assert [name for name in named if not any(file.match(name) for file in files)] == []
        assert named
