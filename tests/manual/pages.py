"""Finds the manual's Markdown pages, and the fenced blocks in them."""

import re
from pathlib import Path

TREE = Path(__file__).resolve().parents[2]
PAGES = sorted([*TREE.glob("*.md"), *TREE.glob("docs/*.md"), *TREE.glob("examples/*.md")])


def blocks(page: str | Path, language: str) -> list[str]:
    """The fenced blocks of one language, in the order of the page."""
    text = (TREE / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
