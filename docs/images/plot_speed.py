#!/usr/bin/env python3
"""Draws speed.svg from the "Near cores" table of docs/performance.md, and puts the same figures
into the README as the picture's alternative text. Run it after changing that table."""

import re
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

IMAGES = Path(__file__).resolve().parent
PICTURE = IMAGES / "speed.svg"
README = IMAGES.parents[1] / "README.md"
PANELS = 6  # the first rows of the table are drawn, in two columns
PANEL_WIDTH, PANEL_HEIGHT, MARGIN, TOP = 390, 112, 20, 66
LABEL_WIDTH, LONGEST_BAR, BAR_HEIGHT, BAR_STEP = 72, 210, 17, 22
COLOURS = {"weft": "#0b62c4", "UCX": "#d97a16", "bare limit": "#98a2ad"}


@dataclass(frozen=True)
class Row:
    title: str
    figures: dict[str, str]  # such as {"weft": "110 ns"}


def read_rows() -> list[Row]:
    page = (IMAGES.parent / "performance.md").read_text(encoding="utf-8")
    lines = page[page.index("| Near cores |"):].splitlines()[2:2 + PANELS]
    cells = [[cell.strip() for cell in line.split("|")[1:]] for line in lines]
    return [Row(title, {name: figure for name, figure in zip(COLOURS, figures) if figure})
            for title, *figures in cells]


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {style}>{escape(content)}</text>'


def panel(row: Row, x: int, y: int) -> list[str]:
    values = {name: float(figure.split()[0].replace(",", ""))
              for name, figure in row.figures.items()}
    units = {figure.split()[1] for figure in row.figures.values()}
    if len(units) != 1:
        raise SystemExit(f"the row '{row.title}' mixes units; give its figures in one unit")
    better = "higher" if units.pop().endswith("/s") else "lower"
    parts = [text(x, y, row.title, 'font-weight="bold"'),
             text(x, y + 16, f"{better} is better", 'font-size="11" fill="#57606a"')]
    for line, (name, value) in enumerate(values.items()):
        top = y + 24 + line * BAR_STEP
        width = round(LONGEST_BAR * value / max(values.values()))
        parts += [text(x, top + 13, name),
                  f'<rect x="{x + LABEL_WIDTH}" y="{top}" width="{width}" height="{BAR_HEIGHT}" '
                  f'rx="2" fill="{COLOURS[name]}"/>',
                  text(x + LABEL_WIDTH + width + 6, top + 13, row.figures[name])]
    return parts


def draw(rows: list[Row]) -> str:
    width, height = 2 * PANEL_WIDTH + MARGIN, TOP + PANELS // 2 * PANEL_HEIGHT + 20
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">',
        # An opaque background keeps the text readable on dark pages.
        f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="8" fill="#f6f8fa" '
        'stroke="#d0d7de"/>',
        text(MARGIN, 32, "Shared memory, between two neighbouring cores of a virtual machine",
             'font-size="16" font-weight="bold"'),
        text(MARGIN, height - 16, 'Only "new bytes" rewrites the buffer before each send. The bare '
             "limit is the same transfer without any library.", 'font-size="11" fill="#57606a"')]
    for index, row in enumerate(rows):
        parts += panel(row, MARGIN + index % 2 * PANEL_WIDTH, TOP + index // 2 * PANEL_HEIGHT)
    return "\n".join([*parts, "</svg>\n"])


def readme_with(rows: list[Row]) -> str:
    lines = [f"{row.title}: {', '.join(map(' '.join, row.figures.items()))}." for row in rows]
    return re.sub(r"(?<=!\[)[^]]*(?=\]\(docs/images/speed\.svg\))", "\n".join(lines),
                  README.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PICTURE.write_text(draw(read_rows()), encoding="utf-8")
    README.write_text(readme_with(read_rows()), encoding="utf-8")
