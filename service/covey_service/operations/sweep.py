"""Sweep: fits and scores several configurations, and can choose k among them."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from covey.errors import InvalidArgument
from covey.tables.table import Table
from covey_service.engines.base import ClusteringEngine
from covey_service.engines.capabilities import (
    SupportsCut,
    get_cluster_count,
    get_scoring_metric,
)
from covey_service.evaluation import scores
from covey_service.models.builder import scale_initial_centers
from covey_service.models.engine_factory import EngineSpec
from covey_service.operations.context import RequestContext
from covey_service.operations.fit import create_limited_engine
from covey_service.operations.limits import Limits
from covey_service.operations.scaling_rules import require_scale_compatible
from covey_service.operations.tables import PreprocessingOptions, TableLoader, TableSource, validate_labels
from covey_service.operations.weights import validate_weights
from covey_service.runtime.arrays import Array, Features, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require
from covey_service.selection.k_selection import CRITERIA, choose_k
from covey_service.selection.structure import detect_structure
from covey_service.selection.trials import SweepData, TrialResult, run_trials


@dataclass(frozen=True)
class SweepCommand:
    table: TableSource
    configurations: Sequence[EngineSpec]
    preprocessing: PreprocessingOptions
    truth: Array | None
    score_names: Sequence[str]
    max_scored_rows: int | None  # None to score on every row
    chooses_k: bool
    criterion: str | None  # None for BIC where it is defined, and else the silhouette
    weights: Array | None


@dataclass(frozen=True)
class CompletedTrial:
    index: int  # in `SweepCommand.configurations`
    k: int | None
    result: TrialResult


@dataclass(frozen=True)
class ClusterCountChoice:
    criterion: str
    best_k_by_criterion: Mapping[str, int]  # without the criteria that are undefined
    has_structure: bool | None  # None if it could not be tested


@dataclass(frozen=True)
class SweepReport:
    sampled_row_count: int  # 0 if every row was scored
    choice: ClusterCountChoice | None


class SweepOperation:
    def __init__(self, tables: TableLoader, limits: Limits, memory_limit: int) -> None:
        """`memory_limit` is the bytes that all requests together may use."""
        self._tables, self._limits, self._memory_limit = tables, limits, memory_limit

    def validate_command(
        self, context: RequestContext, command: SweepCommand
    ) -> tuple[list[ClusteringEngine], Table]:
        """Raise the errors that need no computation, and return the command's engines and table."""
        require(
            len(command.configurations) > 0,
            "configurations is empty: there is nothing to try",
            parameter="configurations",
        )
        self._limits.check_configuration_count(len(command.configurations))
        require(
            command.max_scored_rows is None or command.max_scored_rows >= 2,
            "score_sample must be at least 2",
            parameter="score_sample",
        )
        engines = [create_limited_engine(spec, self._limits) for spec in command.configurations]
        for engine in engines:
            require_scale_compatible(command.preprocessing.scale, get_scoring_metric(engine))
        if command.chooses_k:
            has_every_k = all(map(get_cluster_count, engines))
            require(has_every_k, "choose_k needs a k in every configuration", parameter="k")
            require(
                command.criterion != "bic" or all(engine.has_likelihood for engine in engines),
                "criterion bic needs mixtures",
                parameter="criterion",
            )
        return engines, self._tables.load_table(context, command.table)

    def run_sweep(
        self, context: RequestContext, command: SweepCommand, on_trial: Callable[[CompletedTrial], None]
    ) -> SweepReport:
        """Pass each configuration's trial to `on_trial`, in order."""
        execution = context.execution
        engines, table = self.validate_command(context, command)
        truth = validate_labels(command.truth, "truth", len(table.values))
        concurrency = self._admit_trials(context, engines, table, command.preprocessing)
        engines, data_by_mode = _encode_table(command, engines, table, truth, execution)
        results: list[TrialResult] = []
        for index, result in enumerate(_iter_trial_results(engines, data_by_mode, concurrency, execution)):
            on_trial(CompletedTrial(index, get_cluster_count(engines[index]), result))
            results.append(result)
        if all(result.skipped for result in results):
            raise results[0].error or InvalidArgument(results[0].skipped)
        data = data_by_mode[engines[0].accepts_categories]
        scored_row_count = len(data.scored.values)
        return SweepReport(
            scored_row_count if scored_row_count < len(data.data.values) else 0,
            _choose_cluster_count(command.criterion, engines, results, data.scored, execution)
            if command.chooses_k
            else None,
        )

    def _admit_trials(
        self,
        context: RequestContext,
        engines: Sequence[ClusteringEngine],
        table: Table,
        preprocessing: PreprocessingOptions,
    ) -> int:
        """Acquire a slot, and return the number of trials whose memory it reserved."""
        row_count, feature_counts, encoding_bytes = len(table.values), {}, {}
        for mode in {engine.accepts_categories for engine in engines}:
            feature_counts[mode], encoding_bytes[mode] = preprocessing.estimate_encoding(table, mode)

        def estimate_fit_bytes(engine: ClusteringEngine) -> int:
            return engine.estimate_memory(row_count, feature_counts[engine.accepts_categories])

        largest_engine = max(engines, key=estimate_fit_bytes)
        score_bytes = scores.estimate_memory(row_count, max(feature_counts.values()))
        trial_bytes = estimate_fit_bytes(largest_engine) + score_bytes
        concurrency = max(1, min(context.execution.thread_count, self._memory_limit // (2 * trial_bytes)))
        context.reservation.acquire_slot(
            context.execution,
            sum(encoding_bytes.values()),
            trial_bytes * concurrency,
            largest_engine.get_memory_advice(),
        )
        return concurrency


def _encode_table(
    command: SweepCommand,
    engines: Sequence[ClusteringEngine],
    table: Table,
    truth: Ints | None,
    execution: ExecutionContext,
) -> tuple[list[ClusteringEngine], dict[bool, SweepData]]:
    """Return the engines in feature space, and the data for each value of their `accepts_categories`."""
    required_names = ["silhouette", "inertia"] if command.chooses_k else []
    score_names = list(dict.fromkeys([*command.score_names, *required_names])) or ["silhouette"]
    weights = validate_weights(command.weights, len(table.values), engines)
    encodings, data_by_mode = {}, {}
    for mode in {engine.accepts_categories for engine in engines}:
        encodings[mode], encoded = command.preprocessing.fit_encoding(table, mode, execution, weights)
        kept_truth = None if truth is None else encoded.select_kept(truth)
        data_by_mode[mode] = SweepData.from_features(
            encoded.features, kept_truth, score_names, command.max_scored_rows or len(table.values)
        )
    scaled_engines = [
        scale_initial_centers(engine, spec, encodings[engine.accepts_categories])
        for engine, spec in zip(engines, command.configurations)
    ]
    return scaled_engines, data_by_mode


def _iter_trial_results(
    engines: Sequence[ClusteringEngine],
    data_by_mode: Mapping[bool, SweepData],
    concurrency: int,
    execution: ExecutionContext,
) -> Iterator[TrialResult]:
    done_count = 0
    for mode, mode_engines in itertools.groupby(engines, lambda engine: engine.accepts_categories):
        tasks = [list(cuts) for _, cuts in itertools.groupby(mode_engines, _get_task_key)]
        batch_size = execution.task_batch_size if concurrency == execution.thread_count else concurrency
        for start in range(0, len(tasks), batch_size):
            execution.report_progress("sweeping", done_count, len(engines) - done_count)
            batch = tasks[start : start + batch_size]
            for results in execution.map_distributed(run_trials, data_by_mode[mode], batch):
                done_count += len(results)
                yield from results


def _get_task_key(engine: ClusteringEngine) -> Hashable:
    """Equal only for configurations that are different cuts of one dendrogram."""
    return engine.tree_key if isinstance(engine, SupportsCut) else object()


def _choose_cluster_count(
    criterion: str | None,
    engines: Sequence[ClusteringEngine],
    results: Sequence[TrialResult],
    scored_features: Features,
    execution: ExecutionContext,
) -> ClusterCountChoice:
    cluster_counts = [get_cluster_count(engine) or 0 for engine in engines]
    curves = {name: [result.scores.get(name, math.nan) for result in results] for name in CRITERIA.values()}
    best_ks = {name: k for name in CRITERIA if (k := choose_k(cluster_counts, curves, name)) is not None}
    criterion = criterion or ("bic" if "bic" in best_ks else "silhouette")
    if best_ks.get(criterion) == 1:
        return ClusterCountChoice(criterion, best_ks, False)
    if "silhouette" not in best_ks:  # no trial found two clusters
        return ClusterCountChoice(criterion, best_ks, None)
    if get_scoring_metric(engines[0]) == "hamming":  # which takes numbers as categories
        scored_features = replace(scored_features, categories=np.maximum(scored_features.categories, 1))
    return ClusterCountChoice(criterion, best_ks, detect_structure(scored_features, 0, execution))
