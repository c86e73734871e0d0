import re
from functools import cache

from markdown_it import MarkdownIt

from scripts.generate_docs import DOCS, PARTS, regenerated

PAGES = [DOCS.parent / "README.md", *DOCS.glob("*.md")]


@cache
def parsed(page):
    return MarkdownIt("js-default").parse(page.read_text())


def links(page):
    inline = [child for token in parsed(page) for child in token.children or ()]
    found = [token.attrs.get("href") or token.attrs.get("src") for token in inline]
    return [link for link in found if link and not link.startswith(("http:", "https:"))]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = parsed(page)
    headings = [tokens[i + 1].content for i, t in enumerate(tokens) if t.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def resolves(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchors(target).count(anchor) == 1)


def test_generated_docs_match_the_code():
    drifted = [page.name for page, text in regenerated().items() if text != page.read_text()]
    assert drifted == [], "run: uv run python -m scripts.generate_docs"


def test_each_generated_part_stands_once():
    text = "".join(page.read_text() for page in PAGES)
    placed = re.findall(r"<!-- generated: (\w+) -->", text)
    assert sorted(placed) == sorted(part.__name__ for part in PARTS)


def test_each_link_leads_to_one_page_or_heading():
    found = [(link, page) for page in PAGES for link in links(page)]
    assert any("#" in link for link, _ in found)
    assert [(page.name, link) for link, page in found if not resolves(link, page)] == []
