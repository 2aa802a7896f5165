"""Draw the README's chart from the first table under "Speed" in docs/performance.md.

python benchmarks/chart.py
"""

from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
PHASES = ("Prefill of 512 tokens", "Plain decode")
COLOURS = ("#d9480f", "#5c6773", "#8c96a1", "#b9c0c8")
NAMES_WIDTH, PANEL_WIDTH, LONGEST_BAR, LINE = 130, 310, 250, 19

Rates = dict[str, list[float]]


def read_table() -> dict[str, Rates]:
    """For each model that every engine ran, each engine's rate in each phase."""
    section = (DOCS / "performance.md").read_text().split("## Speed")[1]
    table = section[section.index("| Model") :].split("\n\n")[0]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    engines = header[1 : 1 + len(COLOURS)]
    return {
        model: {engine: list(map(float, cell.split("/"))) for engine, cell in zip(engines, cells, strict=False)}
        for model, *cells in rows
        if all(cells)
    }


def text(x: float, y: int, words: str, weight: str = "normal") -> str:
    return f'<text x="{x:.0f}" y="{y}" font-weight="{weight}">{escape(words)}</text>'


def bars(top: int, rates: Rates) -> list[str]:
    parts = []
    for line, (engine, colour) in enumerate(zip(rates, COLOURS, strict=True)):
        y = top + LINE * line
        parts.append(text(12, y, engine))
        for phase, rate in enumerate(rates[engine]):
            x = NAMES_WIDTH + PANEL_WIDTH * phase
            width = LONGEST_BAR * rate / max(own[phase] for own in rates.values())
            parts.append(f'<rect x="{x}" y="{y - 12}" width="{width:.0f}" height="15" fill="{colour}"/>')
            parts.append(text(x + width + 5, y, f"{rate:,.0f}"))
    return parts


def main() -> None:
    parts = [text(NAMES_WIDTH + PANEL_WIDTH * at, 24, f"{name}, tokens a second") for at, name in enumerate(PHASES)]
    y = 52
    for model, rates in read_table().items():
        parts += [text(12, y, model, "bold"), *bars(y + LINE, rates)]
        y += LINE * (len(rates) + 1) + 12
    size = f'width="{NAMES_WIDTH + PANEL_WIDTH * len(PHASES)}" height="{y - 12}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    lines = [opening, f'<rect {size} fill="white"/>', *parts, "</svg>"]
    (DOCS / "speed.svg").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
