"""A table for the terminal whose rows are all known, unlike those of `table.Table`."""

from collections.abc import Collection, Sequence

from streamlabel.cli.table import printable, text_width


def print_table(headings: Sequence[str], rows: list[list[str]], text: Collection[str]) -> None:
    """The columns named in `text` are aligned to the left, and the others to the right."""
    lines = [list(headings), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(text_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for heading, width, cell in zip(headings, widths, line, strict=True):
            padding = " " * (width - text_width(cell))
            cells.append(cell + padding if heading in text else padding + cell)
        print("  ".join(cells).rstrip())


def number_text(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:.{digits}g}"


def time_text(stamp: str | None) -> str:
    """From ISO 8601 in UTC. A midnight is just its date."""
    if stamp is None:
        return "-"
    return stamp.removesuffix("T00:00:00Z").removesuffix("Z").replace("T", " ")


def age_text(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if abs(seconds) >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{round(seconds)} s"
