"""The result of Predict."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from covey.results.display import Summary, Tabular
from covey.results.drift import Drift
from covey.transport.envelope import Envelope
from covey.type_aliases import NumpyArray
from covey.v1.predict_pb2 import PredictResponse


class Prediction(Tabular):
    """Per-row results in input order. An attribute that does not apply to the model is None."""

    def __init__(self, response: Envelope[PredictResponse]) -> None:
        message = response.message
        self._envelope = response
        self.model_id, self.rows_written = message.model_id, message.rows_written
        self.labels: NDArray[np.int64] = response.get_array(message.labels).astype(np.int64, copy=False)

    @cached_property
    def distances(self) -> NumpyArray | None:
        """Shape (row_count,): the distance to the center, medoid or training row that gave the label."""
        return self._envelope.get_optional_array(self._envelope.message, "distances")

    @cached_property
    def probabilities(self) -> NumpyArray | None:
        """Shape (row_count, cluster_count)."""
        return self._envelope.get_optional_array(self._envelope.message, "probabilities")

    @cached_property
    def outlier_scores(self) -> NumpyArray | None:
        """Shape (row_count,), if they were requested."""
        return self._envelope.get_optional_array(self._envelope.message, "outlier_scores")

    @cached_property
    def strengths(self) -> NumpyArray | None:
        """Shape (row_count,): HDBSCAN's strength of each row's membership, from 0 to 1."""
        return self._envelope.get_optional_array(self._envelope.message, "strengths")

    @cached_property
    def drift(self) -> Drift | None:
        """The comparison of the rows with the training table, if it was requested."""
        message = self._envelope.message
        return Drift(message.drift) if message.HasField("drift") else None

    @cached_property
    def cluster_names(self) -> dict[int, str]:
        """The names of the model's clusters, by cluster id."""
        return dict(sorted(self._envelope.message.cluster_names.items()))

    @cached_property
    def names(self) -> NumpyArray | None:
        """Shape (row_count,): the name of each row's cluster, or None. None if no cluster has a name."""
        if not self.cluster_names:
            return None
        cluster_ids, indices = np.unique(self.labels, return_inverse=True)
        return np.array([*map(self.cluster_names.get, cluster_ids.tolist())], object)[indices]

    @property
    def memberships(self) -> list[NumpyArray] | None:
        """For a stored search: all the clusters that each row falls in, best first."""
        counts = self._envelope.get_optional_array(self._envelope.message, "member_counts")
        if counts is None:
            return None
        return np.split(
            self._envelope.get_array(self._envelope.message.member_clusters), np.cumsum(counts)[:-1]
        )

    def heading(self) -> str:
        return f"{self.rows_written or len(self.labels):,} rows assigned by model {self.model_id}"

    def summary(self, limit: int | None = None) -> Summary:
        columns = {
            "cluster": self.labels,
            "cluster_name": self.names,
            "distance": self.distances,
            "strength": self.strengths,
            "outlier_score": self.outlier_scores,
        }
        if self.probabilities is not None:
            columns |= {f"probability_{index}": column for index, column in enumerate(self.probabilities.T)}
        return {name: column[:limit].tolist() for name, column in columns.items() if column is not None}
