"""Write columns to Parquet, a row group a piece."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

from ...base.errors import InputError, first_repeat
from ...decoding.output.columns import Columns, as_arrow

_CELLS_A_GROUP = 1 << 18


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
