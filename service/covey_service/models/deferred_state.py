"""A `State` that is computed when it is first read."""

import threading
from collections.abc import Callable, Iterator, Mapping

from covey_service.engines.base import State
from covey_service.runtime.arrays import Array


class DeferredState(Mapping[str, Array]):
    """`compute_state` holds `input_bytes` of inputs, which are released once it has run."""

    def __init__(self, compute_state: Callable[[], State], input_bytes: int) -> None:
        self._source: Callable[[], State] | State = compute_state
        self.input_bytes = input_bytes
        self._lock = threading.Lock()

    def _get_state(self) -> State:
        with self._lock:
            if callable(self._source):
                self._source = self._source()
            return self._source

    def __getitem__(self, key: str) -> Array:
        return self._get_state()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._get_state())

    def __len__(self) -> int:
        return len(self._get_state())
