"""The result of a sweep."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from covey.results.display import Summary, Tabular
from covey.results.protocols import FilePath
from covey.results.scores import Scores
from covey.transport.envelope import Envelope
from covey.transport.fields import get_enum_name, get_optional_field
from covey.v1.sweep_pb2 import SweepResponse


@dataclass(frozen=True)
class Trial:
    """One configuration's result. `skipped` says why it could not be fitted, if so."""

    k: int | None
    clusters: int
    scores: Scores
    skipped: str


class Sweep(Tabular):
    """A trial for each configuration, in order; from `select_k`, also the choice among them."""

    def __init__(
        self, responses: Sequence[Envelope[SweepResponse]], save_report: Callable[["Sweep", FilePath], None]
    ) -> None:
        self._save_report = save_report
        self.trials = [
            Trial(
                get_optional_field(trial, "k"),
                trial.clusters,
                Scores(trial.scores, trial.undefined),
                trial.skipped,
            )
            for trial in (response.message.trial for response in responses[:-1])
        ]
        summary = responses[-1].message.summary
        self.best_k: int | None = get_optional_field(summary, "best_k")
        self.criterion = get_enum_name(summary, "criterion")
        self.choices = dict(summary.choices)  # the k that each criterion would choose
        self.has_structure: bool | None = get_optional_field(summary, "has_structure")
        self.sampled_rows = summary.sampled_rows  # if not 0, the scores are those of a seeded sample

    @property
    def scores(self) -> dict[int, Scores]:
        """By k, for each k that the data could give."""
        return {trial.k: trial.scores for trial in self.trials if trial.k is not None and not trial.skipped}

    def save_report(self, path: FilePath) -> None:
        """Write the HTML report: the scores, and their curves over k."""
        self._save_report(self, path)

    def heading(self) -> str:
        text = (
            f"k = {self.best_k} by {self.criterion}" if self.best_k else f"{len(self.trials)} configurations"
        )
        if self.has_structure is False:
            text += ", but there is no clear structure"
        return text + (
            f" (scored on a seeded sample of {self.sampled_rows:,} rows)" if self.sampled_rows else ""
        )

    def summary(self, limit: int | None = None) -> Summary:
        table: dict[str, Sequence[object]] = {
            "k": [trial.k for trial in self.trials],
            "clusters": [trial.clusters for trial in self.trials],
        }
        for name in sorted({name for trial in self.trials for name in trial.scores}):
            table[name] = [trial.scores.get(name, math.nan) for trial in self.trials]
        if any(trial.skipped for trial in self.trials):
            table["skipped because"] = [trial.skipped for trial in self.trials]
        return table
