"""A fitted model."""

import html
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from covey.algorithms import Algorithm
from covey.results.display import Summary, Tabular, escape_unprintable
from covey.results.model_calls import ModelCalls
from covey.results.plot_sample import PlotSample
from covey.results.profile import Profile
from covey.results.protocols import Data, ModelReference, PredictClient
from covey.results.provenance import Alternative, Changes, decode_algorithm
from covey.results.stored import ModelInfo, ProgressCallback
from covey.tables.table import Column
from covey.transport.columns import decode_columns
from covey.transport.envelope import Envelope
from covey.transport.fields import get_enum_name
from covey.type_aliases import NumpyArray, Ttl
from covey.v1 import model_pb2

# What `__reduce__` returns: a function, and the exported file that it restores the model from.
ReducedModel = tuple[Callable[[bytes], "Model"], tuple[bytes]]


class ModelClient(PredictClient, Protocol):
    """The part of `Client` that a `Model` calls."""

    def cut(
        self, model: ModelReference, *, k: int | None = None, threshold: float | None = None
    ) -> NDArray[np.int64]: ...

    def get_typical_rows(
        self, model: ModelReference, data: Data, count: int = 5
    ) -> dict[int, NDArray[np.int64]]: ...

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
    ) -> "Model": ...


@dataclass(frozen=True)
class Tree:
    """Bisecting k-means' splits, COBWEB's concepts or HDBSCAN's condensed tree.

    Each array has an entry for each node, and parents come before their children.
    """

    parents: NumpyArray  # -1 for the root
    sizes: NumpyArray
    labels: NumpyArray  # the cluster that the node is, or -1
    centers: NumpyArray | None  # means; for COBWEB's categories, the code of the mode
    spreads: NumpyArray | None  # COBWEB's standard deviations, or the mode's frequency
    birth_distances: NumpyArray | None  # for HDBSCAN, where the node separates from its parent
    death_distances: NumpyArray | None  # for HDBSCAN, where it splits or loses its last row

    def children(self, node: int) -> NumpyArray:
        """Return the indices of the nodes whose parent is `node`."""
        return np.flatnonzero(self.parents == node)


class Model(ModelCalls, Tabular):
    """A fitted model. An attribute that does not apply to its algorithm is None."""

    _client: ModelClient

    def __init__(
        self,
        envelope: Envelope[model_pb2.Model],
        client: ModelClient,
        reduce_model: Callable[["Model"], ReducedModel],
        plot_sample: PlotSample | None = None,
    ) -> None:
        self._reduce_model, self.plot_sample = reduce_model, plot_sample
        self._envelope, self._message, self._client = envelope, envelope.message, client
        info = envelope.message.info
        self.id, self.name, self.kind = info.id, info.name, info.kind
        self.labels: NDArray[np.int64] = envelope.get_array(envelope.message.labels).astype(
            np.int64, copy=False
        )

    def __reduce__(self) -> ReducedModel:
        """Pickle the exported file. It is unpickled as an unnamed model of a local client, with a new id."""
        return self._reduce_model(self)

    @cached_property
    def info(self) -> ModelInfo:
        return ModelInfo.from_message(self._message.info)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """The training table's columns, if it had names or categories."""
        return decode_columns(self._message.columns)

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the columns of `centers`, if the table had names."""
        return tuple(self._message.features)

    @cached_property
    def algorithm(self) -> Algorithm | None:
        """The algorithm as it was requested, or as AutoCluster chose it. None for a stored search."""
        return decode_algorithm(self._envelope, self._message.algorithm)

    @cached_property
    def cluster_ids(self) -> tuple[int, ...]:
        """The clusters, ascending. They run from 0 without a gap, unless a refit has retired an id."""
        return tuple(sorted(self._message.cluster_ids) or range(self._message.info.clusters))

    @cached_property
    def cluster_names(self) -> dict[int, str]:
        """The names that `rename_clusters` gave, by cluster id."""
        return dict(sorted(self._message.cluster_names.items()))

    @cached_property
    def ignored_columns(self) -> dict[str, str]:
        """The reason for each column that AutoCluster left out, by name."""
        return {column.name: column.reason for column in self._message.ignored_columns}

    @property
    def has_structure(self) -> bool | None:
        """For AutoCluster: False where one unimodal distribution explains the table as well."""
        selection = self._message.selection
        return selection.has_structure if selection.HasField("has_structure") else None

    @property
    def stability(self) -> float | None:
        """For AutoCluster: the agreement between fits on resampled rows, from 0 to 1."""
        selection = self._message.selection
        return selection.stability if selection.HasField("stability") else None

    @cached_property
    def cluster_stability(self) -> NumpyArray | None:
        """Shape (cluster_count,): `stability` for each cluster."""
        values = self._message.selection.cluster_stability
        return np.array(values[:]) if values else None

    @cached_property
    def alternatives(self) -> list[Alternative]:
        """AutoCluster's other good configurations, best first. Each can be passed to `fit`."""
        messages = self._message.selection.alternatives
        return [*filter(None, (Alternative.from_message(self._envelope, message) for message in messages))]

    @property
    def reasons(self) -> tuple[str, ...]:
        """One sentence for each of AutoCluster's decisions."""
        return tuple(self._message.selection.reasons)

    @property
    def sample_size(self) -> int | None:
        """The size of the seeded sample that AutoCluster chose on. None if it used every row."""
        return self._message.selection.sample_size or None

    @cached_property
    def changes(self) -> Changes | None:
        """After `refit`: which clusters are new, gone, split or merged, and how many rows moved."""
        return Changes.from_message(self._message.changes) if self._message.HasField("changes") else None

    @property
    def scale(self) -> str | None:
        return get_enum_name(self._message, "scale")

    @property
    def missing(self) -> str | None:
        return get_enum_name(self._message, "missing")

    @cached_property
    def centers(self) -> NumpyArray | None:
        """Shape (cluster_count, feature_count), in the table's units."""
        return self._envelope.get_optional_array(self._message, "centers")

    @property
    def inertia(self) -> float | None:
        """The sum of the rows' costs: squared distances to their centers, or distances to their medoids."""
        return self._message.inertia if self._message.HasField("inertia") else None

    @property
    def iterations(self) -> int | None:
        """The number of iterations that the fit ran."""
        return self._message.iterations if self._message.HasField("iterations") else None

    @property
    def converged(self) -> bool | None:
        """Whether EM met its tolerance before `max_iterations`."""
        return self._message.converged if self._message.HasField("converged") else None

    @cached_property
    def medoids(self) -> NumpyArray | None:
        """Shape (cluster_count,): the row index of each medoid."""
        return self._envelope.get_optional_array(self._message, "medoids")

    @cached_property
    def linkage(self) -> NumpyArray | None:
        """Shape (row_count - 1, 4): SciPy's linkage matrix."""
        return self._envelope.get_optional_array(self._message, "linkage")

    @cached_property
    def weights(self) -> NumpyArray | None:
        """Shape (cluster_count,): a mixture's component weights."""
        return self._envelope.get_optional_array(self._message, "weights")

    @cached_property
    def covariances(self) -> NumpyArray | None:
        """A mixture's covariances, in the table's units."""
        return self._envelope.get_optional_array(self._message, "covariances")

    @property
    def log_likelihood(self) -> float | None:
        """The mean of the rows' log-likelihoods."""
        return self._message.log_likelihood if self._message.HasField("log_likelihood") else None

    @property
    def bic(self) -> float | None:
        """The Bayesian information criterion; lower is better."""
        return self._message.bic if self._message.HasField("bic") else None

    @property
    def aic(self) -> float | None:
        """The Akaike information criterion; lower is better."""
        return self._message.aic if self._message.HasField("aic") else None

    @cached_property
    def probabilities(self) -> NumpyArray | None:
        """Shape (row_count,): HDBSCAN's strength of each training row's membership, from 0 to 1."""
        return self._envelope.get_optional_array(self._message, "probabilities")

    @cached_property
    def outlier_scores(self) -> NumpyArray | None:
        """Shape (row_count,): HDBSCAN's GLOSH score of each training row, from 0 to 1."""
        return self._envelope.get_optional_array(self._message, "outlier_scores")

    @cached_property
    def profile(self) -> Profile | None:
        if not self._message.HasField("profile"):
            return None
        return Profile(self._envelope.wrap_submessage(self._message.profile), self.columns, self.cluster_ids)

    @cached_property
    def extra_profile(self) -> Profile | None:
        """The profile of the fit's `profile_columns`."""
        message = self._message
        if not message.profile_columns:
            return None
        columns = decode_columns(message.profile_columns)
        return Profile(self._envelope.wrap_submessage(message.extra_profile), columns, self.cluster_ids)

    @cached_property
    def tree(self) -> Tree | None:
        message, get_array = self._message, self._envelope.get_array
        if not message.HasField("tree_parents"):
            return None
        return Tree(
            get_array(message.tree_parents),
            get_array(message.tree_sizes),
            get_array(message.tree_labels),
            self._envelope.get_optional_array(message, "tree_centers"),
            self._envelope.get_optional_array(message, "tree_spreads"),
            self._envelope.get_optional_array(message, "tree_birth_distances"),
            self._envelope.get_optional_array(message, "tree_death_distances"),
        )

    def get_typical_rows(self, data: Data, count: int = 5) -> dict[int, NDArray[np.int64]]:
        """Return the indices of the `count` most typical rows of `data` in each cluster, by cluster id."""
        return self._client.get_typical_rows(self, data, count)

    def cut(self, k: int | None = None, threshold: float | None = None) -> NDArray[np.int64]:
        """Return an agglomerative model's labels at `k` clusters, or at the height `threshold`."""
        return self._client.cut(self, k=k, threshold=threshold)

    def update(
        self,
        data: Data,
        *,
        name: str | None = None,
        store: bool | None = None,
        ttl: Ttl = None,
        request_id: str | None = None,
        progress: ProgressCallback = None,
        timeout: float | None = None,
    ) -> "Model":
        """Return a new COBWEB model that also includes the rows of `data`. Its `labels` are those rows'."""
        return self._client.update(
            self,
            data,
            name=name,
            store=store,
            ttl=ttl,
            request_id=request_id,
            progress=progress,
            timeout=timeout,
        )

    def heading(self) -> str:
        noise_count = int(np.count_nonzero(self.labels < 0))
        text = f"{self.kind}: {self.info.clusters:,} clusters in {self.info.rows:,} rows"
        text += f", {noise_count:,} of them in none" if noise_count else ""
        text += "" if self.stability is None else f"; stability {self.stability:.2f}"
        return text + ("; no clear structure" if self.has_structure is False else "")

    def _list_notes(self) -> list[str]:
        ignored = ", ".join(f"{name} ({reason})" for name, reason in self.ignored_columns.items())
        notes = [*self.reasons, *([f"Left out: {ignored}."] if ignored else [])]
        return [*notes, f"Since the base model: {self.changes}."] if self.changes else notes

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *map(escape_unprintable, self._list_notes())])

    def _repr_html_(self) -> str:
        return super()._repr_html_() + "".join(f"<p>{html.escape(note)}</p>" for note in self._list_notes())

    def summary(self, limit: int | None = None) -> Summary:
        if not self.profile:
            return {}
        clusters, table = self.cluster_ids[:limit], dict(self.profile.summary(limit))
        if self.cluster_names:
            table = {"cluster": table["cluster"], "name": [*map(self.cluster_names.get, clusters)]} | table
        if self.cluster_stability is not None:
            table["stability"] = self.cluster_stability[:limit].tolist()
        if extra := self.extra_profile:
            table["profiled"] = ["; ".join(map(str, extra.list_traits(cluster))) for cluster in clusters]
        return table
