"""What a report needs from a client."""

from collections.abc import Sequence
from typing import Protocol

from numpy.typing import ArrayLike

from covey.results.model import ModelClient
from covey.results.protocols import Data
from covey.results.scores import Evaluation


class ReportClient(ModelClient, Protocol):
    """The part of `Client` that a report calls."""

    def evaluate(
        self,
        data: Data | None,
        labels: ArrayLike,
        *,
        metrics: Sequence[str] | None = None,
        distance: str | None = None,
        scale: str | None = None,
        missing: str | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Evaluation: ...
