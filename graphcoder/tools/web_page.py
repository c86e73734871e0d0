"""Turns what a server sent into text, and HTML into Markdown."""

import re
from contextlib import suppress
from itertools import islice
from urllib.parse import urljoin

from bs4 import BeautifulSoup, ParserRejectedMarkup, Tag
from markdownify import MarkdownConverter

from graphcoder.encoding import decode_page
from graphcoder.errors import ActionError

MOST_TAGS = 100_000
"""Converting takes time by the tag, and cannot be interrupted."""

_LOOKS_LIKE_HTML = re.compile(r"\s*<(!doctype html|html|head|body)\b", re.I)
_NOT_TEXT = ("image/", "audio/", "video/", "font/", "application/pdf", "application/zip")
_UNSEEN = "title, script, style, template, svg, iframe, select, [hidden], a.headerlink"
_AROUND = "nav, [role=navigation], body > footer"


def readable(body: bytes, kind: str, charset: str | None, url: str) -> str:
    """Return a body as text. `kind` and `charset` are from its Content-Type. This can be slow."""
    text = decode_page(body, charset).replace("\r\n", "\n")
    if "\0" in text[:2000] or (kind.startswith(_NOT_TEXT) and not kind.endswith("+xml")):
        raise ActionError(f"{url} is {kind or 'binary'}, not text. Download it with a command.")
    if "html" in kind or (not kind and _LOOKS_LIKE_HTML.match(text)):
        with suppress(ParserRejectedMarkup):
            excess = next(islice(re.finditer("<", text), MOST_TAGS, None), None)
            cut = f"\n[The page was cut at the limit of {MOST_TAGS:,} tags.]" if excess else ""
            return _markdown(text[: excess.start()] if excess else text, url) + cut
    return text


def _markdown(html: str, url: str) -> str:
    # With a tag in front, a page that is only a URL or XML draws no warning.
    page = BeautifulSoup(f"<p></p>{html}", "html.parser")
    title = " ".join(page.title.get_text().split()) if page.title else ""
    if base := page.select_one("base[href]"):
        url = _absolute(url, str(base["href"])) or url
    for tag in page.select(_UNSEEN):
        tag.extract()
    content = _content(page)
    for tag in content.select("a[href], img[src]"):
        attribute = "href" if tag.name == "a" else "src"
        tag[attribute] = _absolute(url, str(tag[attribute]))
    converter = MarkdownConverter(
        heading_style="atx", bullets="-", escape_underscores=False, escape_asterisks=False
    )
    try:
        text = converter.convert_soup(content).strip()
    except (RecursionError, ValueError):
        text = content.get_text("\n", strip=True)
    return f"Title: {title}\n\n{text}" if title else text


def _content(page: BeautifulSoup) -> Tag:
    """Return the page's main part without its menus, unless they are all that there is."""
    main = page.select_one("main, [role=main]")
    content = main if main and main.get_text(strip=True) else page
    menus = content.select(_AROUND)
    if sum(len(menu.get_text(strip=True)) for menu in menus) < len(content.get_text(strip=True)):
        for menu in menus:
            menu.extract()
    return content


def _absolute(base: str, link: str) -> str:
    """Return a link's full URL, or "" for what cannot be fetched, such as an inline image."""
    with suppress(ValueError):
        if (url := urljoin(base, link.strip())).startswith(("http:", "https:", "mailto:")):
            return url
    return ""
