"""Figures as Markdown."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


def figure(value: float) -> str:
    """Three significant digits, and all of them before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{figure(seconds / size)} {unit}"
    return f"{figure(seconds * 1e9)} ns"


def verdict(ratio: float, target: float | None, at_most: bool = False) -> str:
    if target is None:
        return ""
    is_met = ratio <= target if at_most else ratio >= target
    return f"{target:g}x met" if is_met else f"{target:g}x **missed**"
