"""Text cut and folded to a width. It is plain Python, since importing rich would double the time of `status`."""

from collections.abc import Iterator, Sequence

GAP = "  "
# Folded any narrower, a sentence is no longer read as one.
MIN_COLUMN_WIDTH = 24


def width_of(text: str) -> int:
    """Count a terminal's cells, of which a Chinese letter takes two and an accent none."""
    if text.isascii():
        return len(text)
    from unicodedata import combining, east_asian_width

    return sum(0 if combining(letter) else 1 + (east_asian_width(letter) in "WF") for letter in text)


def pad(text: str, width: int) -> str:
    return text + " " * (width - width_of(text))


def _start_of(text: str, width: int) -> str:
    start = text[:width]
    while width_of(start) > width and len(start) > 1:
        start = start[:-1]
    return start


def fold(text: str, width: int | None, indent: str = "") -> list[str]:
    """Break text between words. A long word keeps a line to itself, so that a path or a URL can be copied."""
    if width is None or width_of(text) <= width:
        return [text]
    first, *words = text.split(" ")
    lines = [first]
    for word in words:
        if width_of(lines[-1]) + 1 + width_of(word) <= width or not lines[-1].strip():
            lines[-1] += f" {word}"
        else:
            lines.append(indent + word)
    return lines


def _fold_cell(text: str, width: int) -> Iterator[str]:
    for line in fold(text, width):
        while width_of(line) > width:
            yield (start := _start_of(line, width))
            line = line[len(start) :]
        yield line


def fit_table(rows: Sequence[Sequence[str]], width: int | None) -> list[list[str]]:
    """Return lines of padded cells, with nothing left out.

    The widest columns fold. Where that is not enough, the columns that are over go below, after the first again.
    """
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    if width is not None and len(widths) > 2:
        least = [min(one, MIN_COLUMN_WIDTH) for one in widths]
        fitting = max((n for n in range(2, len(widths) + 1) if _total(least[:n]) <= width), default=2)
        # One column alone is better folded hard than set apart.
        squeezes = fitting == len(widths) - 1 and _total(least[:fitting]) + MIN_COLUMN_WIDTH // 2 < width
        if fitting < len(widths) and not squeezes:
            left, right = [row[:fitting] for row in rows], [[row[0], *row[fitting:]] for row in rows]
            return [*fit_table(left, width), [], *fit_table(right, width)]
    while width is not None and _total(widths) > width and max(widths, default=0) > 2:
        widths[max(reversed(range(len(widths))), key=widths.__getitem__)] -= 1
    lines = []
    for row in rows:
        cells = [list(_fold_cell(cell, room)) for cell, room in zip(row, widths, strict=True)]
        for depth in range(max(map(len, cells))):
            pieces = ("".join(cell[depth : depth + 1]) for cell in cells)
            lines.append([pad(piece, room) for piece, room in zip(pieces, widths, strict=True)])
    return lines


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + len(GAP) * (len(widths) - 1)
