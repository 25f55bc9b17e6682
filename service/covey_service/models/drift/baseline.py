"""The distribution of the training table, before imputation and with its skipped rows."""

from dataclasses import dataclass, replace

import numpy as np

from covey.errors import Reason
from covey.sampling import sample_rows
from covey_service.engines.base import State, get_state_array
from covey_service.preprocessing.encoding import Encoding
from covey_service.runtime.arrays import Array, Floats, Ints, Matrix
from covey_service.runtime.validation import require

QUANTILE_COUNT = 64
_LEVELS = (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS, _ROWS_PER_SAMPLED_ROW = 1024, 4096, 16
_MAX_SAMPLE_CELLS, _MIN_WIDE_SAMPLE_ROWS = 1 << 16, 512
_BYTES_PER_SAMPLE_CELL = 24


@dataclass(frozen=True)
class Baseline:
    """Fractions are of the total weight. A count is Kish's effective sample size, if rows have weights."""

    row_count: float
    quantiles: Floats  # (width, QUANTILE_COUNT), of a sample; NaN if it has no value in the column
    sample_counts: Floats  # (width,): the values in that sample
    missing_fractions: Floats  # (width,)
    unseen_fractions: Floats  # (width,): the Good-Turing estimate of the new categories in a clean batch
    category_fractions: Floats  # of each column's values: every category of every column, in order
    cluster_fractions: Floats  # (cluster_count + 1,): first the rows in no cluster, then the engine's order

    def to_state(self) -> State:
        fractions = (self.missing_fractions, self.unseen_fractions, self.category_fractions)
        return {
            "drift_quantiles": self.quantiles,
            "drift_counts": np.concatenate(([self.row_count], self.sample_counts)),
            "drift_fractions": np.concatenate((*fractions, self.cluster_fractions)),
        }

    @classmethod
    def from_state(cls, state: State, encoding: Encoding, cluster_count: int) -> "Baseline":
        width = encoding.width
        stops = np.cumsum([width, width, encoding.categories.sum(), cluster_count + 1])
        quantiles = get_state_array(state, "drift_quantiles", "f", width, QUANTILE_COUNT)
        counts = get_state_array(state, "drift_counts", "f", 1 + width)
        fractions = get_state_array(state, "drift_fractions", "f", stops[-1])
        require(
            ((counts >= 0) & (counts < np.inf)).all()
            and ((fractions >= 0) & (fractions <= 1)).all()
            and not np.isinf(quantiles).any()
            and not (quantiles[:, 1:] < quantiles[:, :-1]).any(),
            "invalid model: its training distribution has a count, fraction or quantile out of range",
            reason=Reason.INVALID_MODEL,
        )
        return cls(float(counts[0]), quantiles, counts[1:], *np.split(fractions, stops[:-1]))


def get_sample_size(row_count: int, width: int) -> int:
    preferred_size = min(max(row_count // _ROWS_PER_SAMPLED_ROW, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
    return min(preferred_size, max(_MAX_SAMPLE_CELLS // width, _MIN_WIDE_SAMPLE_ROWS))


def estimate_baseline_bytes(row_count: int, width: int) -> int:
    return _BYTES_PER_SAMPLE_CELL * width * min(row_count, get_sample_size(row_count, width))


def sort_columns(values: Matrix) -> tuple[Floats, Ints]:
    """Return the transpose of `values` with each row sorted, NaN last, and its counts of other values."""
    columns = values.T.copy()
    columns.sort()
    counts = np.full(len(columns), len(values))
    if np.count_nonzero(has_missing := np.isnan(columns[:, -1])):
        counts[has_missing] -= np.isnan(columns[has_missing]).sum(axis=1)
    return columns, counts


def normalize_counts(counts: Array) -> Floats:
    fractions: Floats = counts / (counts.sum() or 1)
    return fractions


def compute_baseline(
    values: Matrix, encoding: Encoding, cluster_sizes: Floats, weights: Floats | None
) -> Baseline:
    """`cluster_sizes` are total weights, in the order of `Baseline.cluster_fractions`."""
    width, row_count, sample_size = encoding.width, float(len(values)), get_sample_size(*values.shape)
    if weights is None:
        sample = values if row_count <= sample_size else values.take(sample_rows(len(values), sample_size), 0)
        sample_count = float(len(sample))
    else:
        weights = weights / weights.max()
        row_count = float(weights.sum() ** 2 / np.square(weights).sum())
        rows = _sample_by_weight(weights, sample_size)
        sample, sample_count = values[rows], sample_size**2 / np.square(np.unique_counts(rows).counts).sum()
    columns, present_counts = sort_columns(sample)
    offsets = (present_counts[:, None] * _LEVELS).astype(np.int64)
    missing_fractions, unseen_fractions = np.zeros(width), np.zeros(width)
    category_fractions: list[Floats] = [np.empty(0)]
    if encoding.missing or encoding.accepts_categories:  # otherwise the fit rejects a missing value
        for column in np.flatnonzero((is_missing := np.isnan(values)).any(axis=0)):
            missing_fractions[column] = min(np.average(is_missing[:, column], weights=weights), 1)
    for column in encoding.categories.nonzero()[0]:
        is_present = ~np.isnan(values[:, column]) & (True if weights is None else weights > 0)
        codes = values[is_present, column].astype(np.int64)
        counts = np.bincount(
            codes, None if weights is None else weights[is_present], encoding.categories[column]
        )
        category_fractions.append(normalize_counts(counts))
        unseen_fractions[column] = np.count_nonzero(np.bincount(codes) == 1) / max(len(codes), 1)
    return Baseline(
        row_count,
        columns[np.arange(width)[:, None], offsets],
        present_counts * (sample_count / len(sample)),
        missing_fractions,
        unseen_fractions,
        np.concatenate(category_fractions),
        normalize_counts(cluster_sizes),
    )


def _sample_by_weight(weights: Floats, count: int) -> Ints:
    """Return `count` row indices with repetition: one at random from each equal part of the total weight."""
    cumulative_weights = weights.cumsum()
    positions = (np.arange(count) + np.random.default_rng(0).uniform(0.001, 0.999, count)) / count
    rows: Ints = cumulative_weights.searchsorted(positions * cumulative_weights[-1])
    return rows


def merge_baselines(old: Baseline, old_categories: Ints, new: Baseline, categories: Ints) -> Baseline:
    """Return the baseline of both tables, with the cluster fractions of `new`.

    `old_categories` and `categories` are the columns' category counts, which only grow.
    """
    row_counts = np.array([[old.row_count], [new.row_count]])
    present_counts = row_counts * (1 - np.stack([old.missing_fractions, new.missing_fractions]))
    new_shares = present_counts[1] / np.maximum(present_counts.sum(axis=0), 1)
    category_fractions = new.category_fractions * new_shares.repeat(categories)
    codes = np.arange(categories.sum()) - (categories.cumsum() - categories).repeat(categories)
    is_old = codes < old_categories.repeat(categories)
    category_fractions[is_old] += old.category_fractions * (1 - new_shares).repeat(old_categories)

    quantiles = np.concatenate([old.quantiles, new.quantiles], axis=1)
    order = quantiles.argsort()
    masses = np.where(order < QUANTILE_COUNT, 1 - new_shares[:, None], new_shares[:, None]) / QUANTILE_COUNT
    quantiles = np.fmax.accumulate(np.take_along_axis(quantiles, order, axis=1), axis=1)
    offsets = np.array([levels.searchsorted(_LEVELS) for levels in masses.cumsum(axis=1)])
    return replace(
        new,
        row_count=old.row_count + new.row_count,
        quantiles=np.take_along_axis(quantiles, offsets, axis=1),
        sample_counts=np.minimum(old.sample_counts + new.sample_counts, _MIN_SAMPLE_ROWS),
        missing_fractions=(1 - present_counts.sum(axis=0) / row_counts.sum()).clip(0, 1),
        unseen_fractions=(1 - new_shares) * old.unseen_fractions + new_shares * new.unseen_fractions,
        category_fractions=category_fractions.clip(0, 1),
    )
