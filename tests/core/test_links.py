"""Every relative link in the manual leads somewhere."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


@cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links_in(page):
    parts = [part for token in tokens_of(page) for part in token.children or ()]
    return [part.attrs.get("href") or part.attrs["src"] for part in parts if part.type in ("link_open", "image")]


def anchors_in(page):
    """As GitHub makes them: a repeated heading gets a number."""
    tokens, seen = tokens_of(page), Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[index + 1].children)
            anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def is_broken(page, link):
    parts = urlsplit(link)
    if parts.scheme:
        return False
    target = (page.parent / unquote(parts.path)).resolve() if parts.path else page
    if not target.exists():
        return True
    return bool(parts.fragment) and target.suffix == ".md" and unquote(parts.fragment) not in anchors_in(target)


def test_every_relative_link_and_anchor_resolves():
    links = [(page, link) for page in PAGES for link in links_in(page)]
    broken = [f"{page.relative_to(ROOT)}: {link}" for page, link in links if is_broken(page, link)]
    assert len(links) > 100 and not broken, "\n".join(broken)


def test_the_readme_lists_every_page():
    listed = {ROOT / urlsplit(link).path for link in links_in(ROOT / "README.md")}
    assert set(ROOT.glob("docs/**/*.md")) - listed == set()
