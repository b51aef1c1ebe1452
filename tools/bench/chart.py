#!/usr/bin/env python3
"""Draw docs/speed.svg from the first table of docs/performance.md."""

from itertools import dropwhile, takewhile
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
FRAMES_PER_LATENT = 4
LABELS, LONGEST_BAR, ROW = 190, 420, 24
COLOURS = {"vaestream": "#1f6feb", "vaestream, int8 (inexact)": "#8fb8f6"}


def first_table(page: str) -> list[list[str]]:
    rest = dropwhile(lambda line: not line.startswith("|"), page.splitlines())
    lines = takewhile(lambda line: line.startswith("|"), rest)
    return [[cell.strip(" *") for cell in line.strip("|").split("|")] for line in lines]


def main() -> None:
    header, _, *rows = first_table((DOCS / "performance.md").read_text())
    shapes, y = [], 8
    for column, case in enumerate(header[1:], start=1):
        y += ROW
        title = f"{case} on an H100, frames a second"
        shapes.append(f'<text x="12" y="{y - 6}" font-weight="bold">{title}</text>')
        rates = {row[0]: FRAMES_PER_LATENT * 1e3 / float(row[column]) for row in rows}
        for name, rate in rates.items():
            length = round(LONGEST_BAR * rate / max(rates.values()))
            colour = COLOURS.get(name, "#9aa4af")
            shapes += [
                f'<text x="12" y="{y + 16}">{name.replace("`", "")}</text>',
                f'<rect x="{LABELS}" y="{y + 3}" width="{length}" height="18" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6}" y="{y + 16}">{rate:.0f}</text>',
            ]
            y += ROW
        y += 10
    (DOCS / "speed.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LABELS + LONGEST_BAR + 50}" height="{y}"'
        ' font-family="sans-serif" font-size="13">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


if __name__ == "__main__":
    main()
