"""Parquet files."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from bearing.io import formats
from bearing.io.columns import Column, Table
from bearing.io.tabular.body import ColumnParser
from bearing.io.tabular.layout import infer_schema


def read_tables(path: Path) -> list[Table]:
    """Read the file as one table. In a table of one row, lists are columns and scalars are metadata."""
    with parquet.ParquetFile(path) as file:
        formats.check_size(8 * file.metadata.num_rows * file.metadata.num_columns, formats.MAX_BINARY_BYTES)
        table = file.read().flatten()
    fields = (table.schema.metadata or {}).items()
    metadata = [(key.decode(errors="replace"), value.decode(errors="replace")) for key, value in fields]
    # pandas generates a name for an unnamed index, which often holds times.
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    columns = list(map(_convert_column, names, table.columns))
    for column, cells in zip(columns, table.columns, strict=True):
        if column.is_timestamp:
            metadata += [("date", text) for text in cells[:1].cast(pa.string()).to_pylist()]
        elif len(cells) == 1 and not pa.types.is_nested(cells.type):
            metadata.append((column.name, cells[0]))
    return [Table(columns, metadata)]


def _convert_column(name: str, cells: pa.ChunkedArray) -> Column:
    dtype, is_list = cells.type, hasattr(cells.type, "value_field")
    if pa.types.is_dictionary(dtype):
        return _convert_column(name, cells.cast(dtype.value_type))
    if is_list and len(cells) == 1:
        return _convert_column(name, pa.chunked_array([cells[0].values]))
    if is_list and pa.types.is_primitive(dtype.value_type):
        return Column(name, np.zeros(1), error=f"has a list in each of {len(cells):,} rows. Save one sample to a row.")
    if len(cells) > 1 and (pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)):
        return Column(name, (cells if dtype == pa.float32() else cells.cast(pa.float64(), safe=False)).to_numpy())
    if pa.types.is_timestamp(dtype) or pa.types.is_duration(dtype) or pa.types.is_time(dtype):
        ticks = cells.cast(pa.int32() if dtype.bit_width == 32 else pa.int64())
        # Subtracting before the conversion preserves nanoseconds, which a float of the absolute time would lose.
        elapsed = pc.subtract(ticks, pc.min(ticks)).cast(pa.float64(), safe=False).to_numpy()
        return Column(name, elapsed / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[dtype.unit], is_timestamp=True)
    if len(cells) > 1 and dtype in (pa.string(), pa.large_string(), pa.string_view()):
        texts = cells.cast(pa.large_string()).fill_null("").to_pylist()
        parser = ColumnParser(texts[:200], infer_schema([[text] for text in texts[:200]]).types.get(0))
        parser.append_values(parser.parse_cells(texts), texts, np.arange(len(texts)))
        return parser.create_column(name, len(texts))
    return Column(name, np.empty(0))
