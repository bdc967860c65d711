"""Finds a table's header and separator among its first lines.

The header has all of the template's columns, but so may a title above it or a row below it.
What tells them apart is the lines around them.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from formcast.cli.console import FileError
from formcast.cli.inputs.records import Layout, is_spaced, loose_records
from formcast.cli.inputs.template import Template, folded

HEAD_LINES = 200
"""How far down the header may be."""

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\0"
_SAMPLE = 10
"""How many rows below a line are enough to judge it by."""
_TITLE_LINES = 3
"""How long a title may be that has no blank line between it and a single column."""
_VALUE = re.compile(r"[-+$€£(]*\d[\d\s.,:/%)TZ+-]*")
"""A number, date or time."""
_RULE = re.compile(r"[\s|:+]*-[\s|:+-]*")


@dataclass(frozen=True, slots=True)
class Header:
    names: tuple[str, ...]
    layout: Layout
    lines: int
    """How many lines it and all above it take."""
    is_plainly_a_table: bool
    """Whether the file should be read as a table even if its name does not say so."""
    remarks: tuple[str, ...]


@dataclass(frozen=True)
class _Line:
    """A record that is not empty, as one separator splits it."""

    cells: tuple[str, ...]
    separator: str
    spaced: bool
    first: int
    last: int

    @cached_property
    def width(self) -> int:
        return sum(map(bool, self.cells))

    @cached_property
    def reach(self) -> int:
        """The number of cells, less the empty ones at the end."""
        return max(place for place, cell in enumerate(self.cells, 1) if cell)

    @cached_property
    def values(self) -> set[int]:
        """The columns in which it has a number or a date."""
        return {place for place, cell in enumerate(self.cells) if _VALUE.fullmatch(cell)}

    @cached_property
    def names(self) -> set[str]:
        return {folded(cell) for cell in self.cells if cell}


@dataclass(frozen=True, slots=True)
class _Candidate:
    """A line that may be the header, with the lines that bear on that."""

    line: _Line
    above: Sequence[_Line]
    below: Sequence[_Line]

    def is_set_apart(self) -> bool:
        """Whether more blank lines stand above it than between the rows below."""
        rows = pairwise([self.line, *self.below[:_SAMPLE]])
        usual = min((lower.first - upper.last for upper, lower in rows), default=HEAD_LINES)
        return bool(self.above) and self.line.first - self.above[-1].last > usual

    def labels_values(self, rows: int = _SAMPLE) -> bool:
        """Whether it has a word at the top of a column of numbers or dates."""
        below = self.below[: min(rows, _SAMPLE)]
        if not below or any(len(row.cells) == 1 for row in below):
            return False
        columns = set.intersection(*(row.values for row in below)) - self.line.values
        return any(self.line.cells[place] for place in columns if place < len(self.line.cells))

    def heads_rows(self) -> bool:
        """Whether the lines below could be its rows."""
        line, below = self.line, self.below[:_SAMPLE]
        if line.width > 1 and line.spaced:
            return self.rows_have(len(line.cells))
        if line.width == 1 or self.labels_values():
            return True
        return 2 * sum(len(row.cells) > 1 for row in below) >= len(below)

    def is_plainly_a_table(self) -> bool:
        """Whether it is also not to be taken for prose with a word between commas."""
        stands_out = not self.above or self.is_set_apart() or self.labels_values()
        is_prose = self.line.spaced and not stands_out
        return len(self.line.cells) > 1 and self.heads_rows() and not is_prose

    def is_row(self) -> bool:
        """Whether it belongs to a table that starts above it."""
        if not self.above:
            return False
        line, previous = self.line, self.above[-1]
        if not any(_could_head(upper, line) for upper in self.above):
            return self._is_in_a_list() if len(line.cells) == 1 else self._is_an_overfull_row()
        repeats = set(previous.cells) & set(line.cells) - {""}
        if self.labels_values() and not repeats and not line.values:
            return not (self.is_set_apart() or self._starts_values())
        return bool(line.values & {0, *previous.values}) or not self.is_set_apart()

    def rows_have(self, count: int) -> bool:
        """Whether most of the lines below have `count` cells."""
        below = self.below[:_SAMPLE]
        return 2 * sum(len(row.cells) == count for row in below) > len(below)

    def _is_an_overfull_row(self) -> bool:
        """Whether it has more cells than the table around it, as when a cell lacks its quotes."""
        if self.labels_values() or self.is_set_apart():
            return False
        counts = {len(upper.cells) for upper in self.above if upper.width > 1}
        fewer = [count for count in counts if count < len(self.line.cells)]
        return bool(fewer) and (0 in self.line.values or not self.rows_have(len(self.line.cells)))

    def _starts_values(self) -> bool:
        """Whether no row above has numbers or dates where the rows below do."""
        return not any(self.below[0].values <= upper.values for upper in self.above[1:])

    def _is_in_a_list(self) -> bool:
        """Whether the lines above a lone cell are a column with a name, rather than a title."""
        if self.is_set_apart() or len(self.above) == 1:
            return False
        return len(self.above) > _TITLE_LINES or " " not in self.above[0].cells[0]


def find_header(head: Sequence[str], template: Template) -> Header | None:
    """The first line that may be the header, unless it proves to be part of a title block."""
    candidates = _candidates(head)
    fitting = [c for c in candidates if not template.missing_from(c.line.cells)]
    best = next((c for c in fitting if _may_be_header(c, candidates)), None)
    if best is None:
        return None
    rival = None
    for later in candidates:
        if later.line.first <= best.line.last:
            continue
        fits = not template.missing_from(later.line.cells)
        is_near = len(later.above) <= _TITLE_LINES
        if later.line.names == best.line.names:
            # A wider header may recur where exports were joined, and is skipped there.
            if later.line.width == 1 and is_near and later.is_set_apart():
                best, rival = later, None
        elif (fits or later.is_set_apart()) and _may_be_header(later, candidates):
            if _is_title(best, later, fits=fits):
                best, rival = later, None
            elif later.line.width > 1 and (fits or later.labels_values()):
                rival = rival or later
        elif fits and is_near and later.line.width > 1 and _is_elsewhere(template, best, later):
            rival = rival or later
    return None if template.missing_from(best.line.cells) else _header(best, rival)


def missing_columns(name: str, head: Sequence[str], template: Template) -> FileError:
    """The error for a table with no header that fits."""
    candidates = _candidates(head)
    nearest = max(
        (c for c in candidates if template.missing_from(c.line.cells)),
        key=lambda c: (
            _may_be_header(c, candidates),
            c.labels_values(),
            -len(template.missing_from(c.line.cells)),
            c.line.width > 1,
        ),
        default=None,
    )
    if nearest is None:
        return FileError(f"{name} has no header in its first {HEAD_LINES} lines: put one on top")
    line = nearest.line
    fitting = next((c for c in candidates if not template.missing_from(c.line.cells)), None)
    advice = ""
    if fitting and fitting.line.first > line.last:
        advice = f". If line {fitting.line.first} is the header, delete the lines above it"
    return FileError(
        f"{name} has no column {', '.join(map(repr, template.missing_from(line.cells)))}. "
        f"Line {line.first} has {', '.join(map(repr, filter(None, line.cells))):.300}: "
        f"name those in the template, or add a header{advice}"
    )


def is_rule(line: str) -> bool:
    """Whether this is a line drawn under a header, as in Markdown or by a database's shell."""
    return _RULE.fullmatch(line) is not None and ("|" in line or "+" in line)


def _candidates(head: Sequence[str]) -> list[_Candidate]:
    """From the top down; of the readings of one line, that with the most cells first."""
    hint = re.fullmatch(r'"?sep=([^"\n])"?\s*', head[0], re.IGNORECASE) if head else None
    found = []
    for separator in hint[1] if hint else _SEPARATORS:
        lines = [line for line in _lines(head, separator) if not (hint and line.first == 1)]
        found += [_Candidate(line, lines[:at], lines[at + 1 :]) for at, line in enumerate(lines)]
    return sorted(found, key=lambda c: (c.line.first, -c.line.width, -len(c.line.cells)))


def _lines(head: Sequence[str], separator: str) -> Iterator[_Line]:
    for record in loose_records(head, separator):
        text = record.lines[0]
        if record.cells and any(record.cells) and not (is_rule(text) or text.startswith("```")):
            spaced = is_spaced(text, separator)
            yield _Line(tuple(record.cells), separator, spaced, record.number, record.last)


def _could_head(upper: _Line, lower: _Line) -> bool:
    """Whether two lines could be of one table, which a title with a comma or a date is not."""
    is_title = (
        upper.cells[0].endswith(":")
        or (upper.spaced and not lower.spaced)
        or (upper.values and not lower.values)
    )
    return len(lower.cells) > 1 and max(lower.reach, 2) <= upper.reach and not is_title


def _may_be_header(candidate: _Candidate, candidates: Sequence[_Candidate]) -> bool:
    if not candidate.above:
        return True
    if candidate.is_row() or not candidate.heads_rows():
        return False
    line = candidate.line
    # A cell's text, or one line of it, may look like a header when split by another separator.
    readings = [c for c in candidates if c.line.first <= line.first <= c.line.last]
    if any(other.line.first < line.first for other in readings):
        return False
    is_elsewhere_a_row = any(len(other.line.cells) > 1 and other.is_row() for other in readings)
    return candidate.labels_values() or not is_elsewhere_a_row


def _is_elsewhere(template: Template, upper: _Candidate, lower: _Candidate) -> bool:
    """Whether two lines of one table have a column's name in different places."""
    name = folded(template.columns[0])
    above, below = ([folded(cell) for cell in c.line.cells] for c in (upper, lower))
    is_one_table = upper.line.separator == lower.line.separator and not lower.line.spaced
    return is_one_table and name in above and above.index(name) != below.index(name)


def _is_title(upper: _Candidate, lower: _Candidate, *, fits: bool) -> bool:
    """Whether `upper` is part of a title block, above the header `lower`."""
    between = sum(row.last < lower.line.first for row in upper.below)
    is_shorter = between < len(lower.below)
    if between > _SAMPLE or not (lower.line.width > 1 and lower.is_plainly_a_table()):
        return False
    if upper.labels_values(between) and (not is_shorter or upper.line.names < lower.line.names):
        return False
    is_table = upper.line.width > 1 and upper.rows_have(len(upper.line.cells))
    if is_table and upper.line.separator != lower.line.separator:
        return False
    is_wider = lower.line.reach > upper.line.reach
    if not fits:
        return is_wider and is_shorter and lower.labels_values() and not lower.line.spaced
    if is_wider and lower.below:
        is_near = lower.is_set_apart() or not between
        return lower.labels_values() or (is_near and not lower.line.values)
    is_likelier = lower.labels_values() or bool(upper.line.values and not lower.line.values)
    return is_likelier and is_shorter and lower.is_set_apart()


def _header(found: _Candidate, rival: _Candidate | None) -> Header:
    line = found.line
    remarks = []
    if found.above:
        remarks.append(f"line {line.first} is the header, so the lines above it are skipped")
    if rival:
        remarks.append(
            f"line {rival.line.first} is read as a row, but looks like a header: "
            "if it is the header, delete the lines above it"
        )
    separator = line.separator if len(line.cells) > 1 else _NO_SEPARATOR
    layout = Layout(separator, len(line.cells), line.spaced)
    return Header(line.cells, layout, line.last, found.is_plainly_a_table(), tuple(remarks))
