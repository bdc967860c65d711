"""The rows of CSV, TSV and the like, below a known header."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest

from formcast.cli.console import FileError
from formcast.cli.inputs.headers import Header, is_rule
from formcast.cli.inputs.records import Record, records
from formcast.cli.inputs.row import InputRow, unreadable
from formcast.cli.inputs.template import Template, folded

_ROW_COUNT = re.compile(r"\(\d+ rows?\)\s*")


def table_rows(
    name: str, lines: Iterable[str], header: Header, template: Template
) -> Iterator[InputRow]:
    names = _distinct(name, header.names, template)
    # In a Markdown table, a cell too many would vanish into the border's place.
    has_border = header.layout.separator == "|" and not (header.names[0] or header.names[-1])
    room = len(names) - has_border
    for record in records(islice(lines, header.lines, None), header.layout, header.lines + 1):
        cells = record.cells
        if cells is None:
            yield unreadable(record.number, "".join(record.lines), _quote_fault(record))
        elif not any(cells) or _is_furniture(record, header):
            continue
        elif any(cells[room:]):
            cause = f"{len(cells)} cells under {len(names)} columns; is a cell missing its quotes?"
            yield unreadable(record.number, "".join(record.lines), cause)
        else:
            filled = zip_longest(names, header.names, cells[: len(names)], fillvalue="")
            kept = {key: cell for key, written, cell in filled if written or cell}
            yield InputRow(kept, doubt=_doubt(record, header))


def _quote_fault(record: Record) -> str:
    if len(record.lines) == 1:
        return "a quote is out of place, or is never closed"
    return f"a quote is out of place in the cell that ends on line {record.last}: write it twice"


def _doubt(record: Record, header: Header) -> str | None:
    if len(record.lines) == 1 or not header.layout.are_rows(record.lines):
        return None
    return (
        f"quotes make one row of lines {record.number} to {record.last}, which look like a row "
        "each: if they are, remove the quote that opens the cell"
    )


def _is_furniture(record: Record, header: Header) -> bool:
    """Whether this is the header again, as where exports were joined, or a table's frame."""
    line = record.lines[0]
    if header.layout.separator == "|":
        # Further down, "| - | - |" is a row with nothing to say.
        is_drawn = is_rule(line) and (record.number == header.lines + 1 or "---" in line)
        if is_drawn or _ROW_COUNT.fullmatch(line):
            return True
    is_repeat = sum(map(bool, header.names)) > 1 and record.cells == list(header.names)
    return is_repeat or record.cells == ["```"]


def _distinct(name: str, written: Sequence[str], template: Template) -> list[str]:
    """A name of its own for each column."""
    used = {folded(column) for column in template.columns}
    counts: Counter[str] = Counter()
    names = []
    for place, column in enumerate(written, 1):
        counts[column] += 1
        if column and counts[column] > 1 and folded(column) in used:
            raise FileError(f"{name} has two columns named {column!r}: rename one")
        key = column
        if not column or counts[column] > 1:
            key = f"{column or 'column'} ({place})"
            while key in written:
                key += "'"
        names.append(key)
    return names
