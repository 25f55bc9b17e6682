"""The rows that a result keeps for its report. They stay in this process, and are never pickled."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.sampling import sample_rows
from covey.transport.envelope import Envelope
from covey.v1 import fit_pb2, search_pb2, table_pb2

# The maximum rows and cells. A search's clusters may be small, and a search takes far longer than the copy.
_FIT_LIMITS, _SEARCH_LIMITS = (3000, 2**17), (20_000, 2**20)


class PlotSample(NamedTuple):
    rows: NDArray[np.int64]  # ascending indices into the request's table
    values: NDArray[np.floating]  # a copy of those rows
    columns: Sequence[table_pb2.Column]  # decoded only if a report is written


_get_cached_rows = functools.lru_cache(32)(sample_rows)  # seeding a generator costs more than the copy


def take_plot_sample(
    request: Envelope[fit_pb2.FitRequest | search_pb2.SearchSubspacesRequest],
) -> PlotSample | None:
    """Return a bounded, seeded sample of the table of an unsent `request`. None if the server holds it."""
    table = request.message.table
    if (values := request.arrays.get(table.packed.slot)) is None:
        return None
    max_rows, max_cells = _FIT_LIMITS if isinstance(request.message, fit_pb2.FitRequest) else _SEARCH_LIMITS
    rows = _get_cached_rows(len(values), min(max_rows, max_cells // (values.shape[1] or 1)))
    if len(rows) == len(values):
        return PlotSample(rows, values.copy(), table.columns)
    # `take` is faster than indexing, but would first copy a whole array that is not contiguous.
    return PlotSample(
        rows, values.take(rows, 0) if values.flags.c_contiguous else values[rows], table.columns
    )
