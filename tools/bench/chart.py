#!/usr/bin/env python3
"""Draw docs/speed.svg from the tables of docs/performance.md that end in a column "Obtained"."""

from html import escape
from itertools import groupby
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
FRAMES_PER_LATENT = 4
LABELS, LONGEST_BAR, NOTES, WIDTH, ROW = 190, 380, 615, 780, 22
COLOURS = {"vaestream": "#1f6feb", "vaestream, int8 (inexact)": "#8fb8f6"}

Table = list[list[str]]


def tables(page: str) -> list[Table]:
    runs = groupby(page.splitlines(), lambda line: line.startswith("|"))
    return [
        [[cell.strip().replace("`", "") for cell in line[1:-1].split("|")] for line in lines]
        for is_table, lines in runs
        if is_table
    ]


def text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y + 15}"{style}>{escape(words, quote=False)}</text>'


def panel(table: Table, column: int, top: int) -> tuple[list[str], int]:
    """The shapes of one column, and where they end. A row with no figure there is left out."""
    header, _, *rows = table
    title = f"{header[column]} {header[0].replace('On', 'on')}, frames a second"
    shapes, y = [text(12, top, title, ' font-weight="bold"')], top + ROW
    bars = [(row, FRAMES_PER_LATENT * 1e3 / float(row[column])) for row in rows if row[column]]
    for (name, *_, obtained), rate in bars:
        length = round(LONGEST_BAR * rate / max(rate for _, rate in bars))
        colour = COLOURS.get(name, "#9aa4af")
        shapes += [
            text(12, y, name),
            f'<rect x="{LABELS}" y="{y + 2}" width="{length}" height="17" fill="{colour}"/>',
            text(LABELS + length + 6, y, f"{rate:.0f}"),
            text(NOTES, y, obtained, ' fill="#59636e" font-size="12"'),
        ]
        y += ROW
    return shapes, y + 10


def main() -> None:
    shapes, y = [], 8
    for table in tables((DOCS / "performance.md").read_text()):
        if table[0][-1] != "Obtained":
            continue
        for column in range(1, len(table[0]) - 1):
            more, y = panel(table, column, y)
            shapes += more
    (DOCS / "speed.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}"'
        ' font-family="sans-serif" font-size="13">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


if __name__ == "__main__":
    main()
