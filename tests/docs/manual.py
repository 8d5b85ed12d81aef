"""The README and the docs, as their examples, links and headings."""

import re
import shlex
from functools import cache
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


class Block(NamedTuple):
    language: str  # Empty if it is only indented.
    file_name: str | None  # What the reader is to save it as.
    text: str


@cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def blocks(page, *languages):
    for token in _tokens(page):
        if token.type in ("fence", "code_block"):
            language, file_name = re.match(r'(\w*)(?: title="(.+)")?', token.info).groups()
            if language in languages or not languages:
                yield Block(language, file_name, token.content)


def spans(page):
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    return [
        token.attrs.get("href") or token.attrs["src"] for token in _inline(page) if token.type in ("link_open", "image")
    ]


def anchors(page):
    """As GitHub makes them."""
    tokens = _tokens(page)
    titles = (tokens[place + 1].content for place, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def commands_in(text):
    """The arguments of each call of the program in a shell script."""
    for line in text.replace("\\\n", " ").splitlines():
        for call in re.findall(r"(?:^|&& )\s*(?:\S*/)?cohort-engine (.*?)(?= &&|$)", line):
            yield shlex.split(call, comments=True)


def commands(page):
    return [arguments for block in blocks(page, "sh", "") for arguments in commands_in(block.text)]
