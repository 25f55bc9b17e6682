"""The client, with the calls of `ClusteringService`."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from covey import requests
from covey.algorithms import Algorithm, SubspaceMethod
from covey.calls.base import DEFAULT_SCORE_SAMPLE, get_model_reference
from covey.calls.datasets import DatasetServiceCalls
from covey.calls.jobs import JobServiceCalls
from covey.calls.models import ModelServiceCalls
from covey.errors import FailedPrecondition, InvalidArgument, Reason
from covey.predict_session import PredictSession
from covey.report.saving import save_result_report, save_sweep_report
from covey.requests import SubspaceClustering
from covey.results.model import Model, ModelClient, ReducedModel
from covey.results.plot_sample import take_plot_sample
from covey.results.prediction import Prediction
from covey.results.protocols import Data, FilePath, ModelReference
from covey.results.provenance import Alternative
from covey.results.scores import Evaluation
from covey.results.search import SearchResult, SubspaceCluster, iter_clusters
from covey.results.stored import Dataset, ProgressCallback
from covey.results.sweep import Sweep
from covey.tables.conversion import convert_untyped_table, is_float_matrix
from covey.tables.labels import convert_labels
from covey.tables.table import ColumnKind, Parquet, Table
from covey.transport.envelope import Envelope
from covey.transport.fields import set_fields
from covey.transport.methods import DynamicMessage
from covey.type_aliases import Ttl
from covey.v1 import (
    evaluate_pb2,
    fit_pb2,
    predict_pb2,
)

Result = TypeVar("Result")


class Client(ModelServiceCalls, DatasetServiceCalls, JobServiceCalls):
    """Calls a Covey server, or with `Client.local()` the same code in this process. It is thread-safe.

    Parameters that several calls share:

    - `data`: a 2-D array, a list of rows, a pandas, Polars or Arrow table, or an uploaded data set.
    - `model`: a `Model`, a stored search, or the id or name of either.
    - `scale`: "standard", "minmax", "robust" or "auto". `missing`: "impute" or "skip".
    - `sample_weight`: one non-negative weight a row. An integer weight equals repeating the row.
    - `truth`: the reference class of each row.
    - `ttl`: the seconds until a stored object expires. `timeout`: the seconds that the call may take.
    - `request_id`: makes a repeated request return the first one's result.
    - `progress`: called with a `Progress` several times a second.
    """

    def fit(
        self,
        data: Data,
        algorithm: Algorithm | Alternative | None = None,
        *,
        scale: str | None = None,
        missing: str | None = None,
        sample_weight: ArrayLike | None = None,
        profile_columns: Sequence[str] | None = None,
        name: str | None = None,
        store: bool | None = None,
        ttl: Ttl = None,
        request_id: str | None = None,
        progress: ProgressCallback = None,
        timeout: float | None = None,
    ) -> Model:
        """Cluster the rows, by default with `AutoCluster()`.

        `profile_columns` are described for each cluster, but not clustered on. The model is stored unless
        `store` is False; `name` becomes an alias for it.
        """
        request = requests.build_fit_request(
            data,
            algorithm,
            profile_columns,
            scale=scale,
            missing=missing,
            sample_weight=requests.convert_weights(sample_weight),
            name=name,
            store=store,
            ttl=ttl,
            request_id=request_id,
        )
        return self._send_fit(request, timeout, progress)

    def predict(
        self,
        model: ModelReference,
        data: Data,
        *,
        missing: str | None = None,
        outlier_scores: bool = False,
        drift: bool = False,
        output_path: str | None = None,
        progress: ProgressCallback = None,
        timeout: float | None = None,
    ) -> Prediction:
        """Assign rows to a model's clusters. Named columns are matched in any order.

        `outlier_scores` adds a score for each row. `drift` compares the rows with the training table.
        `output_path` is the directory for the labels of a `Parquet` table.
        """
        reference = get_model_reference(model)

        def send_table(table: Data) -> Envelope[DynamicMessage]:
            request = requests.build_table_request(
                predict_pb2.PredictRequest(model=reference),
                table,
                missing=missing,
                outlier_scores=outlier_scores or None,
                drift=drift or None,
                output_path=output_path,
            )
            return self._send_request(request, timeout, progress)[-1]

        return Prediction(_send_model_input(model, data, send_table))

    def open_predict_session(
        self,
        model: ModelReference,
        *,
        missing: str | None = None,
        outlier_scores: bool = False,
        timeout: float | None = None,
    ) -> PredictSession:
        """Return a persistent stream for many small `predict` requests. A name is resolved for each.

        `timeout` limits each wait for a result, not the life of the session.
        """
        template = predict_pb2.PredictRequest(model=get_model_reference(model))
        set_fields(Envelope(template), template, missing=missing, outlier_scores=outlier_scores or None)
        timeout = self._default_timeout if timeout is None else timeout
        transport = self._get_transport().open_session()
        return PredictSession(transport, template, partial(_send_model_input, model), timeout)

    def get_typical_rows(
        self, model: ModelReference, data: Data, count: int = 5
    ) -> dict[int, NDArray[np.int64]]:
        """Return the indices of the `count` most typical rows of each cluster, by id.

        They are the nearest to its center or medoid, or without one, those with the lowest outlier scores.
        """
        if count < 1:
            raise InvalidArgument(f"count must be at least 1, not {count}", parameter="count")
        loaded = model if isinstance(model, Model) else self.get_model(model)
        prediction = self.predict(loaded, data, outlier_scores=True)
        uses_distances = loaded.centers is not None and prediction.distances is not None
        scores = prediction.distances if uses_distances else prediction.outlier_scores
        order = np.lexsort((np.asarray(scores), prediction.labels))
        clusters, starts = np.unique(prediction.labels[order], return_index=True)
        groups = zip(clusters.tolist(), np.split(order, starts[1:]))
        return {cluster: rows[:count].copy() for cluster, rows in groups if cluster >= 0}

    def save_report(self, result: ModelReference, path: FilePath, data: Data | None = None) -> None:
        """Write a model's or a search's report, as one HTML page with no scripts or requests.

        It plots a seeded sample that the result kept of its table, which a stored result lacks. `data`
        replaces that sample: any rows that a model can assign, or the table of a search.
        """
        loaded = result if isinstance(result, Model | SearchResult) else self.get_model(result)
        save_result_report(self, loaded, path, data)

    def cut(
        self, model: ModelReference, *, k: int | None = None, threshold: float | None = None
    ) -> NDArray[np.int64]:
        """Return an agglomerative model's labels at `k` clusters or the height `threshold`, with no refit."""
        reference = get_model_reference(model)
        response = self._send_unary(fit_pb2.CutRequest(), model=reference, k=k, threshold=threshold)
        return response.get_array(response.message.labels)

    def update(
        self,
        model: ModelReference,
        data: Data,
        *,
        name: str | None = None,
        store: bool | None = None,
        ttl: Ttl = None,
        request_id: str | None = None,
        progress: ProgressCallback = None,
        timeout: float | None = None,
    ) -> Model:
        """Return a new COBWEB model that also includes the rows of `data`."""
        reference = get_model_reference(model)

        def send_table(table: Data) -> Model:
            message = fit_pb2.FitRequest(update=reference)
            request = requests.build_table_request(
                message, table, name=name, store=store, ttl=ttl, request_id=request_id
            )
            return self._send_fit(request, timeout, progress)

        return _send_model_input(model, data, send_table)

    def refit(
        self,
        model: ModelReference,
        data: Data,
        *,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        store: bool | None = None,
        ttl: Ttl = None,
        request_id: str | None = None,
        progress: ProgressCallback = None,
        timeout: float | None = None,
    ) -> Model:
        """Fit the configuration of `model` on `data`, as a new model.

        Its clusters keep the ids and names of those that they continue, and its `changes` list the others.
        """
        reference, weights = get_model_reference(model), requests.convert_weights(sample_weight)

        def send_table(table: Data) -> Model:
            message = fit_pb2.FitRequest(refit=reference)
            request = requests.build_table_request(
                message, table, sample_weight=weights, name=name, store=store, ttl=ttl, request_id=request_id
            )
            return self._send_fit(request, timeout, progress)

        # By reference, so that the profiled columns are sent too.
        return _send_model_input(reference, data, send_table)

    def evaluate(
        self,
        data: Data | None,
        labels: ArrayLike,
        *,
        truth: ArrayLike | None = None,
        metrics: Sequence[str] | None = None,
        distance: str | None = None,
        scale: str | None = None,
        missing: str | None = None,
        sample_weight: ArrayLike | None = None,
        progress: ProgressCallback = None,
        timeout: float | None = None,
    ) -> Evaluation:
        """Score `labels` exactly, by `metrics` or else by every score that the inputs allow.

        `distance` is the metric between rows. Scores against `truth` need no `data`.
        """
        message = evaluate_pb2.EvaluateRequest()
        request = Envelope(message) if data is None else requests.build_table_request(message, data)
        label_codes, label_names = convert_labels(labels, "labels")
        request.attach_labels(message.labels, label_codes)
        class_names = None
        if truth is not None:
            class_codes, class_names = convert_labels(truth, "truth")
            request.attach_labels(message.truth, class_codes)
        set_fields(
            request,
            message,
            metrics=metrics,
            distance=distance,
            scale=scale,
            missing=missing,
            sample_weight=requests.convert_weights(sample_weight),
        )
        return Evaluation(self._send_request(request, timeout, progress)[-1], label_names, class_names)

    def evaluate_subspaces(self, found: SubspaceClustering, truth: SubspaceClustering) -> Evaluation:
        """Return the "e4sc" of two subspace clusterings: each a search's result, or (columns, rows) pairs."""
        request = Envelope(evaluate_pb2.EvaluateRequest())
        requests.attach_clusters(request, request.message.clusters, found)
        requests.attach_clusters(request, request.message.true_clusters, truth)
        return Evaluation(self._send_request(request)[-1])

    def search_subspaces(
        self,
        data: Data,
        method: SubspaceMethod | None = None,
        *,
        truth: ArrayLike | None = None,
        redundant: bool = False,
        max_dimensions: int | None = None,
        max_subspaces: int | None = None,
        silhouette: bool = False,
        scale: str | None = None,
        missing: str | None = None,
        store: bool | None = None,
        name: str | None = None,
        ttl: Ttl = None,
        request_id: str | None = None,
        progress: ProgressCallback = None,
        on_provisional: Callable[[list[SubspaceCluster]], object] | None = None,
        timeout: float | None = None,
    ) -> SearchResult:
        """Find clusters in subsets of the columns. The default `method` is `covey.Auto()`.

        `redundant` keeps the clusters that others explain. `max_dimensions` limits a subspace's columns, and
        `max_subspaces` the subspaces examined. `silhouette` adds that score. `store=True` or a `name` keeps
        the result as a model. `on_provisional` receives clusters as they are found; the result may drop them.
        """
        request = requests.build_search_request(
            data,
            method,
            truth,
            redundant=redundant,
            max_dimensions=max_dimensions,
            max_subspaces=max_subspaces,
            silhouette=silhouette,
            scale=scale,
            missing=missing,
            store=store,
            name=name,
            ttl=ttl,
            request_id=request_id,
        )
        request.message.provisional = on_provisional is not None
        column_names = [column.name for column in request.message.table.columns if column.name]

        def consume_provisional(response: Envelope[DynamicMessage]) -> bool:
            if on_provisional and response.message.batch.provisional:
                on_provisional(list(iter_clusters(response, column_names)))
                return True
            return False

        plot_sample = take_plot_sample(request)
        responses = self._send_request(
            request, timeout, progress, consume_provisional if on_provisional else None
        )
        return SearchResult(responses, self._result_client, plot_sample)

    def sweep(
        self,
        data: Data,
        configurations: Iterable[Algorithm],
        *,
        truth: ArrayLike | None = None,
        metrics: Sequence[str] | None = None,
        scale: str | None = None,
        missing: str | None = None,
        sample_weight: ArrayLike | None = None,
        score_sample: int | None = None,
        progress: ProgressCallback = None,
        timeout: float | None = None,
    ) -> Sweep:
        """Fit each of `configurations` to one upload of `data`, and score it by `metrics`.

        `score_sample` is the maximum number of rows to score on, drawn with a fixed seed.
        """
        request = requests.build_sweep_request(
            data,
            configurations,
            truth,
            metrics=metrics,
            scale=scale,
            missing=missing,
            sample_weight=requests.convert_weights(sample_weight),
            score_sample=score_sample,
        )
        return Sweep(self._send_request(request, timeout, progress), save_sweep_report)

    def select_k(
        self,
        data: Data,
        algorithm: Algorithm,
        ks: Iterable[int],
        *,
        criterion: str | None = None,
        truth: ArrayLike | None = None,
        metrics: Sequence[str] | None = None,
        scale: str | None = None,
        missing: str | None = None,
        sample_weight: ArrayLike | None = None,
        score_sample: int | None = DEFAULT_SCORE_SAMPLE,
        progress: ProgressCallback = None,
        timeout: float | None = None,
    ) -> Sweep:
        """Sweep `algorithm` over `ks`, and choose k by the `criterion` "silhouette", "elbow" or "bic".

        Every fit uses all rows. Scores use a seeded sample of `score_sample` rows, or all if it is None.
        """
        configurations = requests.list_configurations(algorithm, ks)
        request = requests.build_sweep_request(
            data,
            configurations,
            truth,
            choose_k=True,
            criterion=criterion,
            metrics=metrics,
            scale=scale,
            missing=missing,
            sample_weight=requests.convert_weights(sample_weight),
            score_sample=score_sample,
        )
        return Sweep(self._send_request(request, timeout, progress), save_sweep_report)

    @cached_property
    def _result_client(self) -> ModelClient:
        """The client that a result's methods call. An `AsyncClient` replaces it with itself."""
        return self

    def _send_fit(
        self, request: Envelope[fit_pb2.FitRequest], timeout: float | None, progress: ProgressCallback
    ) -> Model:
        plot_sample = take_plot_sample(request)
        return self._create_model(self._send_request(request, timeout, progress)[-1], plot_sample)

    def _reduce_model(self, model: Model) -> ReducedModel:
        if not model.id:
            message = "a model that was fitted with store=False cannot be exported, so it cannot be pickled"
            raise FailedPrecondition(message, parameter="store")
        return restore_model, (self.export_model(model),)


@cache
def get_shared_client() -> Client:
    """Return the local client that holds unpickled models and those of scikit-learn estimators."""
    return Client.local()


def restore_model(file: bytes) -> Model:
    """Unpickle a model. Pickles refer to this function by its module and name."""
    return get_shared_client().import_model(file)


def _send_model_input(model: ModelReference, data: Data, send_table: Callable[[Data], Result]) -> Result:
    """Pass `data` to `send_table` untyped, so that the server converts it to the types of `model`.

    A large text column, which is usually an id, is sent only once the model is known to use it.
    """
    if is_float_matrix(data) or isinstance(data, (Table, Dataset, Parquet)):
        return send_table(data)
    required_names = [column.name for column in model.columns] if isinstance(model, Model) else []
    while True:
        table = convert_untyped_table(data, required_names, has_all_names=isinstance(model, Model))
        try:
            return send_table(table)
        except InvalidArgument as error:
            withheld_names = [column.name for column in table.columns if column.kind is ColumnKind.IDENTIFIER]
            if error.reason != Reason.SCHEMA_MISMATCH or error.column not in withheld_names:
                raise
            required_names.append(error.column)
