"""The ids of examples."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .arrays import Ints
from .tabular.sheet import arrow_take

if TYPE_CHECKING:
    import pyarrow as pa


class ArrowIds(Sequence[Any]):
    """These ids stay in Arrow from input to output, as making Python objects of them costs more than decoding."""

    def __init__(self, array: "pa.Array") -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, at: Any) -> Any:
        return ArrowIds(self.array[at]) if isinstance(at, slice) else self.array[at].as_py()

    def __iter__(self) -> Iterator[Any]:
        yield from self.array.to_pylist()

    def take(self, rows: Ints) -> "ArrowIds":
        return ArrowIds(arrow_take(self.array, rows))

    def __reduce__(self) -> tuple[Any, ...]:
        import pyarrow as pa

        return ArrowIds, (pa.concat_arrays([self.array]),)  # a pickled slice would carry the whole array


def id_key(name: Any) -> Any:
    """What an id is matched by. White space around text does not count, as in the cells of a table."""
    return name.strip() if isinstance(name, str) else name


def ids_at(ids: Sequence[Any], rows: Ints) -> Sequence[Any]:
    return ids.take(rows) if isinstance(ids, ArrowIds) else [ids[row] for row in rows.tolist()]
