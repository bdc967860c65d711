"""Writes a section's phrases as lines, with each row of a table on one and a tab between cells."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from formcast.files.documents.pdf.phrases import Phrase, lines_of
from formcast.files.documents.pdf.scripts import UNSPACED

_Line = list[Phrase]

_MIN_COLUMNS = 3
"""Of a table. Two columns may well be two addresses, whose lines must not be joined into cells."""
_MAX_CELL_LINES = 12


def section_text(phrases: list[Phrase], right_to_left: bool) -> str:
    if right_to_left:
        phrases = [it._replace(left=-it.right, right=-it.left) for it in phrases]
    lines = lines_of(_with_cells_unwrapped(phrases))
    texts = [text for block in _blocks(lines) for text in _in_columns(block)]
    steps = [
        (b[0].baseline - a[0].baseline) / min(a[0].size, b[0].size) for a, b in pairwise(lines)
    ]
    usual = min(median(steps), 2) if steps else 0
    for at, step in enumerate(steps):
        is_within_table = len(lines[at]) > 1 and len(lines[at + 1]) > 1
        if step > 1.4 * usual and not is_within_table:
            texts[at] += "\n"
    return "\n".join(texts)


def _with_cells_unwrapped(phrases: list[Phrase]) -> Iterator[Phrase]:
    """Makes one phrase of a cell's several lines, and puts the cells of its row level with it.

    A writer draws all lines of a cell, and then the next cell to the right.
    """
    rows: list[list[list[Phrase]]] = []
    for phrase in phrases:
        cell = rows[-1][-1] if rows else []
        if cell and _wraps_to(cell, phrase):
            cell.append(phrase)
        elif cell and _is_next_cell(rows[-1], phrase):
            rows[-1].append([phrase])
        else:
            rows.append([[phrase]])
    for row in rows:
        if len(row) < _MIN_COLUMNS or not _is_one_row(row):
            yield from (phrase for cell in row for phrase in cell)
            continue
        heading = _heading_lines(row)
        yield from row[0][:heading]
        del row[0][:heading]
        level = min(row, key=len)[0].baseline
        for cell in row:
            text = cell[0].text
            for line in cell[1:]:
                is_unspaced = text.endswith("-") or UNSPACED.match(text[-1])
                text += line.text if is_unspaced else f" {line.text}"
            left, right = min(it.left for it in cell), max(it.right for it in cell)
            yield cell[0]._replace(text=text, left=left, right=right, baseline=level)


def _wraps_to(cell: list[Phrase], below: Phrase) -> bool:
    above, size = cell[-1], below.size
    is_next_line = 0.8 * size < below.baseline - above.baseline < 1.6 * size
    offsets = above.left - below.left, above.right - below.right
    is_aligned = min(*map(abs, offsets), abs(sum(offsets))) < 0.3 * size
    has_words = any(map(str.isalpha, above.text)) and abs(above.size - size) < 0.25 * size
    return is_next_line and is_aligned and has_words


def _is_next_cell(row: list[list[Phrase]], phrase: Phrase) -> bool:
    """Whether it starts right of the row's last cell, and no lower than the row ends."""
    is_right = phrase.left > max(it.right for it in row[-1])
    return is_right and phrase.baseline < max(cell[-1].baseline for cell in row) + phrase.size / 2


def _is_one_row(row: list[list[Phrase]]) -> bool:
    """A table that is drawn column by column has about as many lines in each of them."""
    heights = [len(cell) for cell in row]
    top, bottom = max(cell[0].baseline for cell in row), min(cell[-1].baseline for cell in row)
    shares_a_line = top < bottom + row[0][0].size
    return shares_a_line and min(heights) == 1 < max(heights) <= _MAX_CELL_LINES


def _heading_lines(row: list[list[Phrase]]) -> int:
    """How many lines at the top of the first cell stand before the row, as a heading does.

    A cell that is centred vertically sticks out as far below the other cells as above them. Any
    more lines above are a heading, if the line after them does not start in lower case.
    """
    first, *others = row
    top, bottom = min(it[0].baseline for it in others), max(it[-1].baseline for it in others)
    above = sum(line.baseline < top - line.size / 3 for line in first)
    below = sum(line.baseline > bottom + line.size / 3 for line in first)
    starts = range(1, min(above - below + 1, len(first)))
    return max((at for at in starts if not first[at].text[0].islower()), default=0)


def _blocks(lines: list[_Line]) -> Iterator[list[_Line]]:
    """Runs of lines that may be one table: a wide gap or two lines of plain text end it."""
    block: list[_Line] = []
    for line in lines:
        if block:
            is_far = line[0].baseline - block[-1][0].baseline > 4 * line[0].size
            if is_far or len(line) == len(block[-1]) == 1:
                yield block
                block = []
        block.append(line)
    if block:
        yield block


def _in_columns(block: list[_Line]) -> Iterator[str]:
    """Each line, with an empty cell where it leaves a column out.

    So in a bank statement, an amount stays under "Paid in" or under "Paid out".
    """
    most = max(map(len, block))
    fullest = zip(*(line for line in block if len(line) == most), strict=True)
    columns = [(min(it.left for it in cells), max(it.right for it in cells)) for cells in fullest]
    for line in block:
        texts = [phrase.text for phrase in line]
        if most >= _MIN_COLUMNS and 1 < len(line) < most:
            places = [_column_of(phrase, columns) for phrase in line]
            if all(a < b for a, b in pairwise(places)):
                by_place = dict(zip(places, texts, strict=True))
                texts = [by_place.get(place, "") for place in range(places[-1] + 1)]
        yield "\t".join(texts)


def _column_of(phrase: Phrase, columns: list[tuple[float, float]]) -> int:
    """The first column that the phrase reaches into, or else the nearest."""
    gaps = [max(left - phrase.right, phrase.left - right, 0) for left, right in columns]
    return gaps.index(min(gaps))
