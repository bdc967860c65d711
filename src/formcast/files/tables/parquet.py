"""The rows of a Parquet file, with their values as JSON."""

import base64
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from formcast.files.errors import FileError
from formcast.files.input_file import InputFile
from formcast.files.tables.row import InputRow

_BATCH_ROWS = 1024
_BINARY = re.compile("[\0-\x08\x0e-\x1f\udc80-\udcff]")
"""A control character, or a byte that is not UTF-8."""


def parquet_rows(file: InputFile) -> Iterator[InputRow]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        parquet = pq.ParquetFile(
            file.data,
            # Without a buffer's size, a whole row group is read at once, and that may be the file.
            buffer_size=1 << 16,
            pre_buffer=False,
            # Spark's timestamps reach the year 9999, and nanoseconds overflow after 2262.
            coerce_int96_timestamp_unit="us",
        )
        names = parquet.schema_arrow.names
        if len(set(names)) < len(names):
            raise FileError(f"{file.name} has two columns of one name: rename one")
        for batch in parquet.iter_batches(_BATCH_ROWS, use_threads=False):
            for values in zip(*map(_json_values, batch.columns), strict=True):
                if any(value not in (None, "") for value in values):
                    yield InputRow(dict(zip(names, values, strict=True)))
    except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
        raise FileError(f"{file.name} cannot be read as Parquet: {error}") from None


def _json_values(column: Any) -> list[Any]:
    """Dates and times in ISO 8601, and NaN as null."""
    import pyarrow as pa
    from pydantic_core import to_json

    if column.type == pa.float32():
        # By way of its shortest digits, or 0.1 would be 0.10000000149011612.
        column = column.cast(pa.string()).cast(pa.float64())
    elif (coarser := _in_microseconds(column.type)) != column.type:
        column = column.cast(coarser, safe=False)
    text = to_json(_spelled(column.to_pylist()), inf_nan_mode="null", fallback=str)
    values: list[Any] = json.loads(text)
    return values


def _in_microseconds(kind: Any) -> Any:
    """The type with no nanoseconds at any depth, since Python's times cannot hold them."""
    import pyarrow as pa

    def coarser(field: Any) -> Any:
        return field.with_type(_in_microseconds(field.type))

    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz) if kind.unit == "ns" else kind
    if pa.types.is_struct(kind):
        return pa.struct(map(coarser, kind))
    if pa.types.is_map(kind):
        return pa.map_(coarser(kind.key_field), coarser(kind.item_field))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return (pa.list_ if pa.types.is_list(kind) else pa.large_list)(coarser(kind.value_field))
    return {pa.duration("ns"): pa.duration("us"), pa.time64("ns"): pa.time64("us")}.get(kind, kind)


def _spelled(value: Any) -> Any:
    """Decimals with no exponent. Bytes as text, which Hive stores so, or else in Base64."""
    match value:
        case Decimal():
            return f"{value:f}"
        case bytes():
            text = value.decode(errors="surrogateescape")
            return base64.urlsafe_b64encode(value).decode() if _BINARY.search(text) else text
        case list() | tuple():
            return [_spelled(item) for item in value]
        case dict():
            return {key: _spelled(item) for key, item in value.items()}
    return value
