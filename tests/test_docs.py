import re

from scripts.generate_docs import DOCS, regenerated


def test_generated_docs_match_the_code():
    drifted = [page.name for page, text in regenerated().items() if text != page.read_text()]
    assert drifted == [], "run: uv run python -m scripts.generate_docs"


def test_links_between_pages_lead_somewhere():
    pages = [DOCS.parent / "README.md", *DOCS.glob("*.md")]
    link = re.compile(r"\]\((?!https?:)([^)#]+)")
    targets = [page.parent / name for page in pages for name in link.findall(page.read_text())]
    assert targets
    assert [target for target in targets if not target.exists()] == []
