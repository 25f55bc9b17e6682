"""Turns AutoCluster's fit of a sample into an ordinary model of the whole table."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from covey.tables.table import Table
from covey_service.engines.base import FitDetails, FitResult
from covey_service.models.builder import ClusteringModelBuilder
from covey_service.models.engine_factory import EngineSpec
from covey_service.models.provenance import Alternative, SelectionRecord
from covey_service.models.warm_start import prefer_warm_start
from covey_service.operations.tables import PreprocessingOptions
from covey_service.preprocessing.cell_validation import validate_cells
from covey_service.preprocessing.encoding import EncodedTable, Encoding
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.selection import autocluster

# The details that would describe the sample as if it were the table.
_WHOLE_TABLE_DETAILS = ("inertia", "log_likelihood", "bic", "aic", "probabilities", "outlier_scores")


@dataclass(frozen=True)
class AutomaticFit:
    builder: ClusteringModelBuilder
    result: FitResult  # of the fitted rows
    fitted_rows: Ints  # their indices in the table
    selection: SelectionRecord

    def get_sample_details(self) -> FitDetails:
        """Return the details that still hold for a table of which the fitted rows are a part."""
        details = {
            key: value for key, value in self.result.details.items() if key not in _WHOLE_TABLE_DETAILS
        }
        return cast(FitDetails, details)


def create_options(algorithm: EngineSpec | Alternative) -> autocluster.AutoClusterOptions:
    spec = algorithm.options if isinstance(algorithm, Alternative) else algorithm
    return autocluster.AutoClusterOptions(**cast(dict[str, int], spec.parameters))


def estimate_search_bytes(algorithm: EngineSpec | Alternative, row_count: int, feature_count: int) -> int:
    return autocluster.estimate_memory(row_count, feature_count, create_options(algorithm).k)


def fit_automatically(
    table: Table,
    algorithm: EngineSpec | Alternative,
    preprocessing: PreprocessingOptions,
    weights: Floats | None,
    previous_labels: Ints | None,
    execution: ExecutionContext,
    source_row_count: int,
) -> AutomaticFit:
    """Search with the options `algorithm`, or fit an alternative. A refit gives its `previous_labels`.

    `table` may be a uniform sample of a source of `source_row_count` rows.
    """
    options, row_count = create_options(algorithm), len(table.values)
    if options.min_cluster_size:
        options = replace(
            options, min_cluster_size=-(-options.min_cluster_size * row_count // source_row_count)
        )
    # Before sampling, so that an error has the table's row index.
    checked_values = table.values if weights is None else np.where(weights[:, None] > 0, table.values, 0)
    validate_cells(checked_values, table.columns, execution, fitting=False)
    if isinstance(algorithm, Alternative):
        configuration = autocluster.Configuration(
            algorithm.spec.kind,
            algorithm.spec.parameters,
            preprocessing.scale or algorithm.scale or "none",
            preprocessing.missing or algorithm.missing,
        )
        fit = autocluster.fit_configuration(table, configuration, options, weights, execution)
        selection = SelectionRecord(algorithm.options)
    else:
        found = autocluster.select_configuration(
            table, options, preprocessing.scale, preprocessing.missing, weights, execution
        )
        fit, selection = found.fit, _record_selection(algorithm, found)
    spec, result, fitted_rows = _create_spec(fit.configuration), fit.result, fit.sample.rows
    if fit.sample.fraction < 1 or row_count < source_row_count:
        size = fit.sample.drawn_count
        reason = f"The fit used a seeded sample of {size:,} rows, and every row was then assigned."
        selection = replace(selection, sample_size=size, reasons=(*selection.reasons, reason))
    if previous_labels is not None:
        result = prefer_warm_start(
            spec, fit.engine, fit.encoded.features, result, previous_labels[fitted_rows], execution
        )
    builder = ClusteringModelBuilder(spec, fit.engine, fit.configuration.scale, fit.encoding)
    return AutomaticFit(builder, result, fitted_rows, selection)


def assign_all_rows(
    fit: AutomaticFit, table: Table, weights: Floats | None, execution: ExecutionContext
) -> tuple[FitResult, EncodedTable]:
    """Label each row of positive weight by the model's Predict, whether or not it was fitted."""
    execution.report_progress("assigning rows")
    encoded = _encode_weighted_rows(fit.builder.encoding, table, weights, execution)
    predictor = fit.builder.engine.create_predictor(fit.result.state)
    labels = predictor(encoded.features.values, execution).labels
    is_whole_table = np.array_equal(fit.fitted_rows, encoded.select_kept(np.arange(encoded.row_count)))
    details = fit.result.details if is_whole_table else fit.get_sample_details()
    return FitResult(labels, fit.result.state, details), encoded


def _encode_weighted_rows(
    encoding: Encoding, table: Table, weights: Floats | None, execution: ExecutionContext
) -> EncodedTable:
    if weights is None:
        return encoding.transform(table.values, None, execution)
    rows = np.flatnonzero(weights)
    encoded = encoding.transform(table.values[rows], None, execution)
    kept_rows = encoded.select_kept(rows)
    features = replace(encoded.features, weights=weights[kept_rows])
    return replace(encoded, features=features, kept_rows=kept_rows, row_count=len(weights))


def _create_spec(configuration: autocluster.Configuration) -> EngineSpec:
    return EngineSpec(configuration.kind, configuration.parameters)


def _record_selection(options: EngineSpec, found: autocluster.Selection) -> SelectionRecord:
    alternatives = tuple(
        Alternative(_create_spec(choice), choice.scale, choice.missing, options, score, cluster_count)
        for choice, score, cluster_count in found.alternatives
    )
    return SelectionRecord(
        options,
        found.has_structure,
        found.stability,
        tuple(map(float, found.cluster_stability)),
        alternatives,
        found.reasons,
    )
