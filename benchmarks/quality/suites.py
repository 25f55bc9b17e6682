"""The labeled tables in `COVEY_DATA`, and the score of a partition."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from testkit.public_data import DATA_DIRECTORY

# Not in the two suites. They have weaker classes, and most have categories.
_OTHER_FILES = (
    *(f"uci/{name}.csv" for name in ("steel_plates", "vertebral_3c", "wholesale", "yeast")),
    *(
        f"categorical/{name}.csv"
        for name in ("credit_approval", "mushroom", "penguins", "soybean_large", "vote")
    ),
)


class LabeledTable(NamedTuple):
    name: str
    data: np.ndarray | pd.DataFrame
    labelings: np.ndarray  # (labeling_count, row_count), with -1 for noise

    @property
    def class_count(self):
        return len(set(self.labelings[0]) - {-1})

    def score_labels(self, labels, is_k_given, rows=slice(None)):
        """The ARI without the reference's noise: against the first labeling with k, and else the best."""
        references = self.labelings[: 1 if is_k_given else None, rows]
        return max(adjusted_rand_score(truth[truth >= 0], labels[truth >= 0]) for truth in references)


def load_suite(suite):
    if suite == "other":
        frames = {name: pd.read_csv(DATA_DIRECTORY / name) for name in _OTHER_FILES}
        return [
            LabeledTable(name, frame.drop(columns="class"), pd.factorize(frame["class"])[0][None])
            for name, frame in frames.items()
        ]
    files = {path.stem: np.load(path) for path in sorted((DATA_DIRECTORY / "quality" / suite).glob("*.npz"))}
    return [LabeledTable(name, file["data"], np.atleast_2d(file["labels"])) for name, file in files.items()]


def load_peer_scores(suite):
    scores = pd.read_csv(DATA_DIRECTORY / "quality" / "baseline_ari.csv", index_col="name")
    return scores[scores.pop("suite") == suite].drop(columns="class_count").dropna(axis=1, how="all")
