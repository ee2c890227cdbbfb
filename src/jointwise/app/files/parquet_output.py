"""Write columns to Parquet, a row group a piece."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

import numpy as np

from ...base.errors import InputError, first_repeat
from .chunks import ArrowIds
from .columns import Coded, Columns

_CELLS_A_GROUP = 1 << 18


def as_arrow(values: Any) -> Any:
    import pyarrow as pa

    if isinstance(values, ArrowIds):
        return values.array
    if isinstance(values, Coded):
        codes = pa.array(values.codes.astype(np.int32), mask=values.codes < 0)
        return pa.DictionaryArray.from_arrays(codes, pa.array(values.names, pa.string()), safe=False)
    kind = values.dtype.kind if isinstance(values, np.ndarray) else "O"
    if kind == "f":
        return pa.array(values, pa.float64(), from_pandas=True)
    if kind == "i":
        return pa.array(values.astype(np.int32), mask=values < 0)
    # JSON can spell half of a surrogate pair, which UTF-8 cannot.
    texts = [value if value is None else str(value).encode(errors="backslashreplace") for value in values]
    return pa.array(texts, pa.string())


class ParquetOutput:
    """Encoding runs on a thread, while the next piece is decoded."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._pool = file, ThreadPoolExecutor(1, "jointwise")
        self._writer: Any = None
        self._running: Future[None] | None = None
        self._waiting: list[Any] = []

    def write(self, columns: Columns) -> None:
        import pyarrow as pa

        if clash := first_repeat(name.casefold() for name in columns):
            raise InputError(
                f"two columns would be called {clash!r} in Parquet, which ignores case; write CSV or JSON Lines"
            )
        self._waiting.append(pa.table({name: as_arrow(column.values) for name, column in columns.items()}))
        if sum(map(len, self._waiting)) * len(columns) >= _CELLS_A_GROUP:
            self._flush()

    def _flush(self) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        tables, self._waiting = self._waiting, []
        self._wait()
        if tables:
            table = pa.concat_tables([table for table in tables if len(table)] or tables[:1])
            labels = [field.name for field in table.schema if field.name != "id" and field.type != pa.float64()]
            # Without Arrow's own schema, coded text reads back as plain text.
            self._writer = self._writer or pq.ParquetWriter(
                self._file, table.schema, use_dictionary=labels, store_schema=False
            )
            if len(table):
                self._running = self._pool.submit(self._writer.write_table, table)

    def _wait(self) -> None:
        running, self._running = self._running, None
        if running:
            running.result()

    def close(self) -> None:
        try:
            self._flush()
            self._wait()
        finally:
            self._pool.shutdown()
            if self._writer:
                self._writer.close()
