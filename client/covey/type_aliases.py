"""Type aliases of the SDK's parameters and results."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Protocol

from numpy.typing import ArrayLike, NDArray

NumpyArray = NDArray[Any]  # of any dtype
Ttl = float | timedelta | None  # a float is seconds


class DataFrameLike(Protocol):
    """A pandas, Polars or Arrow table."""

    @property
    def columns(self) -> object: ...


TableLike = ArrayLike | DataFrameLike | Mapping[str, object] | Sequence[object]
