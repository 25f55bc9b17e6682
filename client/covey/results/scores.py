"""The result of Evaluate."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from covey.results.display import Summary, Tabular
from covey.transport.envelope import Envelope
from covey.type_aliases import NumpyArray
from covey.v1.evaluate_pb2 import EvaluateResponse


class Scores(Tabular, Mapping[str, float]):
    """Scores by name. One that is undefined is NaN, and `undefined` has the reason."""

    def __init__(self, values: Mapping[str, float], undefined: Mapping[str, str]) -> None:
        self.undefined = dict(undefined)
        self._values = dict(sorted((dict.fromkeys(undefined, math.nan) | dict(values)).items()))

    def __getitem__(self, name: str) -> float:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def heading(self) -> str:
        return "Scores"

    def summary(self, limit: int | None = None) -> Summary:
        table: dict[str, Sequence[object]] = {"score": list(self), "value": list(self.values())}
        if self.undefined:
            table["undefined because"] = [self.undefined.get(name, "") for name in self]
        return table


@dataclass(frozen=True)
class Contingency:
    """The number of rows with each label and class."""

    clusters: NumpyArray  # including noise, as -1
    classes: NumpyArray
    counts: NDArray[np.int64]  # (cluster_count, class_count)


class Evaluation(Scores):
    """Scores by name, with the details behind those that were requested; the other details are None."""

    def __init__(
        self,
        response: Envelope[EvaluateResponse],
        label_names: NumpyArray | None = None,
        class_names: NumpyArray | None = None,
    ) -> None:
        message = response.message
        super().__init__(message.scores, message.undefined)
        self._response, self._names = response, (label_names, class_names)
        self.noise_share = message.noise_share
        self.row_silhouettes = response.get_optional_array(message, "row_silhouettes")

    @property
    def cluster_silhouettes(self) -> dict[Hashable, float] | None:
        """The mean silhouette of each cluster, by label."""
        values = self._response.get_optional_array(self._response.message, "cluster_silhouettes")
        if values is None:
            return None
        labels = _decode_labels(self._response.get_array(self._response.message.clusters), self._names[0])
        return dict(zip(labels.tolist(), values.tolist()))

    @property
    def contingency(self) -> Contingency | None:
        response, message = self._response, self._response.message
        if not message.HasField("cell_counts"):
            return None
        clusters, rows = np.unique(response.get_array(message.cell_clusters), return_inverse=True)
        classes, columns = np.unique(response.get_array(message.cell_classes), return_inverse=True)
        cell_counts = response.get_array(message.cell_counts)  # float64 if they are sums of weights
        counts = np.zeros((len(clusters), len(classes)), np.promote_types(cell_counts.dtype, np.int64))
        counts[rows, columns] = cell_counts
        return Contingency(
            _decode_labels(clusters, self._names[0]), _decode_labels(classes, self._names[1]), counts
        )

    def heading(self) -> str:
        return f"Scores; {self.noise_share:.1%} of the rows are noise" if self.noise_share else "Scores"


def _decode_labels(codes: NumpyArray, names: NumpyArray | None) -> NumpyArray:
    return codes if names is None else names[codes]
