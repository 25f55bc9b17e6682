"""Compares a batch with a baseline.

Every comparison is of two fractions. It is a finding if their effect size, Cohen's h, is large, which keeps a
large batch from raising an alarm, and a likelihood-ratio test rejects their equality, which does so for a
small one.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from covey.results.display import format_list, format_number
from covey.sampling import sample_rows
from covey.tables.table import Column, ColumnKind, Table
from covey_service.models.drift.baseline import QUANTILE_COUNT, Baseline, normalize_counts, sort_columns
from covey_service.preprocessing.encoding import Encoding
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.execution import ExecutionContext

DRIFT_KINDS = ("distribution", "missing", "category", "unseen", "cluster")
_MIN_EFFECT = 0.2  # Cohen's "small": 50% to 60%, or 0% to 1%
# A density-based model puts more new rows than training rows in no cluster.
_MIN_NOISE_EFFECT = 0.5
_FALSE_ALARM_BOUND = 0.01  # for a whole batch, by Bonferroni's and Chernoff's inequalities
_MIN_TESTS_PER_COLUMN = 8  # the tests at neighboring quantiles are far from independent
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS = 2048, 1 << 15, 1 << 21
_TIE_TOLERANCE = 2.0**-22  # relative: a value equals its float32 rounding
_BYTES_PER_SAMPLE_CELL, _BYTES_PER_ROW, _BYTES_PER_COLUMN = 24, 32, 16 * 1024
_MAX_LISTED_CATEGORIES, _MAX_CATEGORY_CHARACTERS = 3, 60


@dataclass(frozen=True)
class DriftFinding:
    kind: str  # one of DRIFT_KINDS
    column: int | None
    name: str
    description: str
    training_fraction: float
    batch_fraction: float

    @property
    def effect_size(self) -> float:
        return float(_compute_effects(np.array(self.training_fraction), np.array(self.batch_fraction)))


@dataclass(frozen=True)
class DriftReport:
    findings: Sequence[DriftFinding]  # by decreasing effect size
    row_count: int


def _get_sample_size(width: int) -> int:
    return min(max(_MAX_SAMPLE_CELLS // width, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)


def estimate_drift_bytes(row_count: int, width: int) -> int:
    sample_bytes = _BYTES_PER_SAMPLE_CELL * min(row_count, _get_sample_size(width))
    return (sample_bytes + row_count + _BYTES_PER_COLUMN) * width + _BYTES_PER_ROW * row_count


def _compute_effects(first: Floats, second: Floats) -> Floats:
    effects: Floats = 2 * np.abs(np.arcsin(np.sqrt(first)) - np.arcsin(np.sqrt(second)))
    return effects


def _compute_divergences(fractions: Floats, pooled: Floats) -> Floats:
    """Return the Kullback-Leibler divergences between Bernoulli distributions."""
    fractions, pooled = fractions.clip(1e-15, 1 - 1e-15), pooled.clip(1e-15, 1 - 1e-15)
    complements = 1 - fractions
    return fractions * np.log(fractions / pooled) + complements * np.log(complements / (1 - pooled))


@dataclass(frozen=True)
class DriftDetector:
    baseline: Baseline
    encoding: Encoding
    cluster_labels: Sequence[str]  # such as "cluster 3", in the engine's order
    parameter_count: int  # of the model

    def compare_batch(self, table: Table, cluster_sizes: Ints, execution: ExecutionContext) -> DriftReport:
        """`table` has the model's columns. `cluster_sizes` are ordered as `Baseline.cluster_fractions`."""
        findings = [
            *self._compare_missing(table),
            *self._compare_distributions(table),
            *self._compare_categories(table, execution),
            *self._compare_clusters(cluster_sizes),
        ]
        return DriftReport(sorted(findings, key=lambda finding: -finding.effect_size), len(table.values))

    def _score_differences(
        self,
        training: Floats,
        training_count: Floats | float,
        batch: Floats,
        batch_count: Ints | float,
        test_count: int = 1,
        min_effect: float = _MIN_EFFECT,
    ) -> Floats:
        """Return the effect size of each pair of fractions that is a finding, and 0 for the others."""
        pooled = (training * training_count + batch * batch_count) / np.maximum(
            training_count + batch_count, 1
        )
        log_ratios = training_count * _compute_divergences(training, pooled)
        log_ratios += batch_count * _compute_divergences(batch, pooled)
        total_test_count = (self.encoding.width + 1) * max(test_count, _MIN_TESTS_PER_COLUMN)
        effects = _compute_effects(training, batch)
        is_significant = log_ratios > math.log(total_test_count / _FALSE_ALARM_BOUND)
        return np.where(is_significant & (effects >= min_effect), effects, 0.0)

    def _get_column(self, index: int) -> Column:
        return self.encoding.columns[index] if self.encoding.columns else Column("")

    def _create_finding(
        self, kind: str, column: int, text: str, training: float, batch: float
    ) -> DriftFinding:
        return DriftFinding(kind, column, self._get_column(column).name, text, float(training), float(batch))

    def _compare_missing(self, table: Table) -> Iterator[DriftFinding]:
        training, is_missing = self.baseline.missing_fractions, np.isnan(table.values)
        batch = is_missing.mean(axis=0) if is_missing.any() else np.zeros(len(training))
        effects = self._score_differences(training, self.baseline.row_count, batch, len(table.values))
        for column in np.flatnonzero(effects).tolist():
            yield self._create_finding("missing", column, "missing", training[column], batch[column])

    def _compare_distributions(self, table: Table) -> Iterator[DriftFinding]:
        """Compare the fractions below, and at most, each of the baseline's quantiles."""
        baseline, values = self.baseline, table.values
        rows = sample_rows(len(values), _get_sample_size(values.shape[1]))
        columns, counts = sort_columns(values.take(rows, axis=0))
        quantiles = baseline.quantiles.astype(np.float64)
        tolerances = np.abs(quantiles) * _TIE_TOLERANCE + np.finfo(np.float64).tiny
        thresholds = np.concatenate([quantiles - tolerances, quantiles + tolerances], axis=1)
        training = np.array([*map(np.searchsorted, quantiles, thresholds)]) / QUANTILE_COUNT
        batch = np.array([*map(np.searchsorted, columns, thresholds)]) / np.maximum(counts, 1)[:, None]
        batch = batch.clip(0, 1)
        # The quantiles give a fraction only to within half of their spacing.
        nearest_training = batch.clip(training - 0.5 / QUANTILE_COUNT, training + 0.5 / QUANTILE_COUNT)
        effects = self._score_differences(
            nearest_training, baseline.sample_counts[:, None], batch, counts[:, None]
        )
        for column in np.flatnonzero(effects.any(axis=1) & (self.encoding.categories == 0)).tolist():
            index = int(effects[column].argmax())
            fractions = np.array([training[column, index], batch[column, index]])
            is_inclusive, quantile_index = divmod(index, QUANTILE_COUNT)
            has_risen = bool(fractions[1] < fractions[0])
            relation = (("below", "at most"), ("at least", "above"))[has_risen][is_inclusive]
            text = f"{relation} {format_number(quantiles[column, quantile_index])}"
            if self._get_column(column).kind is ColumnKind.FLAG:
                text = "true" if has_risen else "false"
            yield self._create_finding(
                "distribution", column, text, *(1 - fractions if has_risen else fractions)
            )

    def _compare_categories(self, table: Table, execution: ExecutionContext) -> Iterator[DriftFinding]:
        baseline, category_counts = self.baseline, self.encoding.categories
        stops = category_counts.cumsum()
        for column in np.flatnonzero(category_counts).tolist():
            execution.raise_if_stopped()
            known_count, names = int(category_counts[column]), table.columns[column].categories
            cells = table.values[:, column]
            counts = np.bincount(cells[~np.isnan(cells)].astype(np.int64), minlength=known_count)
            known, unseen = counts[:known_count], counts[known_count:]
            training_count = baseline.row_count * (1 - baseline.missing_fractions[column])

            training = baseline.category_fractions[stops[column] - known_count : stops[column]]
            batch = normalize_counts(known)
            effects = self._score_differences(training, training_count, batch, known.sum(), known_count)
            if effects.any():
                code = int(effects.argmax())
                text = _quote_category(names[code])
                yield self._create_finding("category", column, text, training[code], batch[code])

            expected, actual = baseline.unseen_fractions[column], unseen.sum() / max(counts.sum(), 1)
            if actual > expected and self._score_differences(expected, training_count, actual, counts.sum()):
                codes = known_count + np.argsort(-unseen, kind="stable")[: np.count_nonzero(unseen)]
                listed = format_list([_quote_category(names[code]) for code in codes], _MAX_LISTED_CATEGORIES)
                yield self._create_finding("unseen", column, f"unseen: {listed}", expected, actual)

    def _compare_clusters(self, sizes: Ints) -> Iterator[DriftFinding]:
        """Compare the fraction in no cluster, and each cluster's fraction of the other rows."""
        fractions, row_count = self.baseline.cluster_fractions, self.baseline.row_count
        # A model with many parameters for each row labels its training rows unlike new ones.
        training_count = row_count / (1 + self.parameter_count / max(row_count, 1))
        training = np.append(fractions[0], normalize_counts(fractions[1:]))
        batch = np.append(sizes[0] / sizes.sum(), normalize_counts(sizes[1:]))
        noise_effects = self._score_differences(
            training[:1], training_count, batch[:1], sizes.sum(), min_effect=_MIN_NOISE_EFFECT
        )
        cluster_effects = self._score_differences(
            training[1:], training_count * (1 - fractions[0]), batch[1:], sizes[1:].sum(), len(sizes)
        )
        if (effects := np.append(noise_effects, cluster_effects)).any():
            index = int(effects.argmax())
            text = f"in {self.cluster_labels[index - 1] if index else 'no cluster'}"
            yield DriftFinding("cluster", None, "", text, float(training[index]), float(batch[index]))


def _quote_category(name: str) -> str:
    return repr(name[:_MAX_CATEGORY_CHARACTERS])
