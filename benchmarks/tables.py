"""Figures as markdown."""

from collections.abc import Iterable, Sequence
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"


def write_section(name: str, text: str) -> None:
    """Replace the part of the benchmark page that the comment with this name opens."""
    before, opening, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
    PAGE.write_text(before + opening + text + rest[rest.index("<!-- end -->") :])
    print(text)


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(heads) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, rule, *rows])


def figure(value: float) -> str:
    """Three digits of a large number, and two of a small one."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 99.5 else f"{rounded:.2g}"
