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


def source_paths(page):
    """Each file and folder that it names: from the root, or the folder in its table's heading."""
    for block in page.prose.split("\n\n"):
        heading = re.match(r"\|.* in `(\S+/)` \|", block)
        folder = ROOT / heading[1] if heading else ROOT
        for name in re.findall(r"`(\w[\w/]*(?:/|\.pyi?))`", block):
            is_from_root = name.startswith(("sweeper/", "jobs/", "tests/"))
            yield (ROOT if is_from_root else folder) / name


def test_the_source_files_that_guide_a_maintainer_exist():
    for guide in (page("architecture"), Page(ROOT / "CONTRIBUTING.md")):
        named = list(source_paths(guide))
        assert named and [path for path in named if not path.exists()] == []
