import datetime
import io
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from formcast.files.errors import FileError


def saved(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file)
    return file.getvalue()


def test_values_come_as_json_and_empty_rows_are_skipped(load):
    cells = {
        "text": (pa.string(), "007", "007"),
        "count": (pa.int64(), 2**62, 2**62),
        "share": (pa.float32(), 0.1, 0.1),
        "unknown": (pa.float64(), float("nan"), None),
        "price": (pa.decimal128(6, 2), Decimal("12.50"), "12.50"),
        "day": (pa.date32(), datetime.date(2024, 3, 1), "2024-03-01"),
        "at": (pa.timestamp("ns"), 1_500_000_001, "1970-01-01T00:00:01.500000"),
        "tags": (pa.list_(pa.string()), ["a"], ["a"]),
        "blob": (pa.binary(), b"\xff\0a", "_wBh"),
        "unmarked": (pa.binary(), "Zoë\n".encode(), "Zoë\n"),
        "wide": (pa.decimal128(38, 9), Decimal(0), "0.000000000"),
        "took": (pa.duration("ns"), 1_500_000_001, "PT1.5S"),
        "inner": (
            pa.list_(pa.struct({"at": pa.time64("ns"), "name": pa.binary()})),
            [{"at": 1001, "name": b"a"}],
            [{"at": "00:00:00.000001", "name": "a"}],
        ),
    }
    content = saved(**{n: pa.array([value, None], kind) for n, (kind, value, _) in cells.items()})
    assert load("a.parquet", content) == [{name: cell for name, (*_, cell) in cells.items()}]


def test_sparks_timestamps_keep_their_year(load):
    days, file = [datetime.datetime(9999, 12, 31), datetime.datetime(1500, 1, 1)], io.BytesIO()
    spark = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"text": days}), file, **spark)
    assert load("a.parquet", file.getvalue()) == [{"text": day.isoformat()} for day in days]


def test_a_missing_column_and_a_file_cut_short_are_refused(load):
    with pytest.raises(FileError, match="no 'text', only 'body'"):
        load("a.parquet", saved(body=["x"]))
    with pytest.raises(FileError, match="cannot be read as Parquet"):
        load("a.parquet", saved(text=["x"])[:-9])
