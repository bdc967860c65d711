"""The rows of a Parquet file, with their values as JSON."""

import json
from collections.abc import Iterator
from typing import Any

from formcast.files.errors import FileError
from formcast.files.input_file import InputFile
from formcast.files.row import InputRow

_BATCH_ROWS = 1024


def parquet_rows(file: InputFile) -> Iterator[InputRow]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        # Without a buffer's size, a whole row group is read at once, and that may be the file.
        parquet = pq.ParquetFile(file.data, buffer_size=1 << 16, pre_buffer=False)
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
    """Dates and times in ISO 8601, decimals as their digits, bytes in Base64, and NaN as null."""
    import pyarrow as pa
    from pydantic_core import to_json

    if column.type == pa.float32():
        # By way of its shortest digits, or 0.1 would be 0.10000000149011612.
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    text = to_json(column.to_pylist(), bytes_mode="base64", inf_nan_mode="null", fallback=str)
    values: list[Any] = json.loads(text)
    return values
