"""The options that ask the service's sweep to choose k."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import covey
from covey.sampling import sample_rows
from covey_service.cli import terminal
from covey_service.cli.connection import ConnectionOptions
from covey_service.cli.input_data import InputData
from covey_service.cli.options import create_option, split_values

_DEFAULT_MAX_K = 20
_DEFAULT_MAX_K_CATEGORICAL = 8  # the silhouette keeps rising until every combination is a cluster
_MAX_K_VALUES = 1000
_MAX_SWEEP_ROWS = 20_000


@dataclass(frozen=True)
class KSelectionOptions:
    ks: Annotated[
        str | None,
        create_option("LIST", "The k to try, as 2-30 or 2,4,8. By default to 20, or 8 with categories."),
    ] = None
    criterion: Annotated[str | None, create_option("NAME", "silhouette, elbow, or for mixtures bic.")] = None

    @property
    def is_set(self) -> bool:
        return self.ks is not None or self.criterion is not None

    def list_k_values(self, algorithm: covey.Algorithm, data: InputData) -> Sequence[int]:
        """Return the values of `--ks`, or else the default range for `algorithm` and `data`."""
        if self.ks is None:
            is_mixture = isinstance(algorithm, covey.GaussianMixture | covey.MixedMixture)
            min_k = 1 if is_mixture else 2  # only BIC can score k = 1
            max_k = _DEFAULT_MAX_K if data.default_metric == "euclidean" else _DEFAULT_MAX_K_CATEGORICAL
            # Above half the row count, some clusters must be singletons.
            return range(min_k, min(max_k, max(len(data.table.values) // 2, 2)) + 1)
        k_values: list[int] = []
        for item in split_values([self.ks]) or [""]:
            bounds = re.fullmatch(r"(\d{1,9})(?:(?:-|\.\.)(\d{1,9}))?", item)
            k_range = range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1) if bounds else range(0)
            if not k_range or len(k_values) + len(k_range) > _MAX_K_VALUES:
                raise covey.InvalidArgument(
                    "--ks must be a range such as 2-20 or a list such as 2,4,8, "
                    f"of at most {_MAX_K_VALUES:,} values, not {self.ks!r}",
                    parameter="ks",
                )
            k_values += k_range
        return k_values


def choose_k(
    connection: ConnectionOptions,
    data: InputData,
    algorithm: covey.Algorithm,
    k_selection: KSelectionOptions,
    notes: list[str],
) -> covey.Sweep:
    """Sweep k on a seeded sample of the rows, and append the outcome to `notes`."""
    row_count = data.input_table.row_count
    rows = sample_rows(row_count, _MAX_SWEEP_ROWS)
    sample = covey.Table(data.table.values[rows], data.table.columns)
    if (sample.values == sample.values[0]).all():
        raise covey.InvalidArgument("all rows are identical, so there is no k to choose")
    k_values = k_selection.list_k_values(algorithm, data)
    with (
        connection.open_client(lambda row: data.input_table.locate_row(int(rows[row]))) as client,
        terminal.show_progress() as progress,
    ):
        sweep = client.select_k(
            sample,
            algorithm,
            k_values,
            criterion=k_selection.criterion,
            sample_weight=None if data.weights is None else data.weights[rows],
            progress=progress,
            **data.preprocessing,
        )
    if sweep.best_k is None:
        message = f"k cannot be chosen by {sweep.criterion} on so few rows or values of k: set -k"
        raise covey.InvalidArgument(message, parameter="k")
    sample_note = f" on a seeded sample of {len(rows):,} rows" if len(rows) < row_count else ""
    notes.append(
        f"k = {sweep.best_k} was chosen by {sweep.criterion} from {sweep.trials[0].k} to {sweep.trials[-1].k}"
        f"{sample_note}; -k sets it."
    )
    notes += list_boundary_notes(sweep)
    return sweep


def list_boundary_notes(sweep: covey.Sweep) -> list[str]:
    """Return a note if the best k is the largest one tried, since a larger one may be better."""
    is_at_boundary = len(sweep.trials) > 1 and sweep.best_k == sweep.trials[-1].k and sweep.has_structure
    return [f"{sweep.best_k} is the largest k that was tried; --ks tries others."] if is_at_boundary else []
