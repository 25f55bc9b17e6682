"""The options that name the input file and its columns, and the table that they select."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Self, TypedDict

import numpy as np
import typer
from numpy.typing import NDArray

import covey
from covey.algorithms import Metric, Parameters
from covey.report.rows import LabeledRows
from covey.results.display import format_count, format_list, list_exclusion_notes
from covey.tables.table import ColumnKind, is_named
from covey.tables.typed_columns import is_binary
from covey.type_aliases import NumpyArray
from covey_service.cli.algorithm_options import find_distance_flag
from covey_service.cli.command_output import CommandOutput
from covey_service.cli.options import create_option, split_values
from covey_service.cli.read_options import ReadOptions

if TYPE_CHECKING:
    from covey_service.cli.files import InputTable

FileArgument = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="CSV, text, JSON Lines, Parquet, xlsx, ARFF or NumPy; - is standard input.",
    ),
]
MissingOption = Annotated[
    str | None, create_option("MODE", "impute fills missing values; skip leaves their rows out.")
]
TruthOption = Annotated[str | None, create_option("COLUMN", "Exclude this column, and score against it.")]
SCALE_INVARIANT_METRICS = ("gower", "hamming")
_SCALE_NOTES = {
    "standard": "Columns were standardized; --scale none keeps their units.",
    "minmax": "Columns were scaled to run from 0 to 1.",
    "robust": "Columns were scaled by their medians and quartiles.",
    "auto": "Columns were transformed to remove skew, and then scaled.",
    "none": "Columns were not scaled.",
}
_MISSING_NOTES = {"impute": "imputed with the column's median or mode", "skip": "skipped"}


def read_input(file: str, options: ReadOptions | None = None) -> "InputTable":
    from covey_service.cli import files  # imports DuckDB, which --help does not need

    return files.read(file, options)


class PreprocessingArguments(TypedDict):
    """The SDK's keyword arguments that control preprocessing."""

    scale: str | None
    missing: str | None


@dataclass(frozen=True)
class InputData:
    """The columns selected from an input file, and how they are to be preprocessed."""

    input_table: "InputTable"
    table: covey.Table
    truth: NumpyArray | None = None  # (row_count,)
    exclusion_reasons: Mapping[str, str] = dataclasses.field(default_factory=dict)  # by column name
    missing: str | None = None
    scale: str | None = None
    scale_note: str = ""
    weights: NDArray[np.float64] | None = None  # (row_count,)

    @classmethod
    def from_model(
        cls, input_table: "InputTable", model: covey.Model, truth: NumpyArray | None = None
    ) -> Self:
        """Select the columns of `model` by name, or all of the file's by position if it has no names."""
        columns = model.columns if is_named(model.columns) else [*map(covey.Column, input_table.column_names)]
        table = input_table.match_columns(columns)
        return cls(input_table, table, truth, missing=model.missing, scale=model.scale)

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.table.columns]

    @property
    def preprocessing(self) -> PreprocessingArguments:
        return {"scale": self.scale, "missing": self.missing}

    @property
    def default_metric(self) -> Metric:
        """The metric for the column types. A flag is discrete, but does not need Gower's distance."""
        columns = self.table.columns
        if all(
            column.categories
            or (column.kind is not ColumnKind.VECTOR and is_binary(cells) and np.any(cells == 1))
            for column, cells in zip(columns, self.table.values.T)
        ):
            return "hamming"
        return "gower" if any(column.categories for column in columns) else "euclidean"

    def label_rows(self, labels: NumpyArray) -> LabeledRows:
        row_count, locate_row = len(labels), self.input_table.locate_row
        return LabeledRows(self.table, np.arange(row_count), row_count, labels, self.weights, locate_row)

    def append_profile_columns(self, names: Sequence[str]) -> tuple[covey.Table, list[str] | None]:
        """Return the table with the file's columns `names` appended, and their names as a table has them."""
        if not names:
            return self.table, None
        selection = self.input_table.select(names)
        for name, reason in selection.exclusion_reasons.items():
            message = f"--profile-columns names {name!r}, which cannot be profiled ({reason})"
            raise covey.InvalidArgument(message, parameter="profile_columns", column=name)
        return self.append_columns(selection.table), [column.name for column in selection.table.columns]

    def append_columns(self, other: covey.Table) -> covey.Table:
        return covey.Table(np.hstack([self.table.values, other.values]), self.table.columns + other.columns)

    def resolve_scale(self, metric: object, distance_flag: str | None = None) -> Self:
        """Return a copy whose `scale` is set: by default "standard".

        The default is "none" if `metric` is scale-invariant, or `distance_flag` is in the table's units.
        """
        if self.scale is not None:
            scale, note = self.scale, _SCALE_NOTES.get(self.scale, "")
        elif metric == "haversine":
            scale, note = "none", "Coordinates were not scaled; distances are in km."
        elif distance_flag:
            scale, note = (
                "none",
                f"Columns were not scaled, since {distance_flag} is in the data's own units.",
            )
        elif metric in SCALE_INVARIANT_METRICS:
            scale, note = "none", f"The {metric} distance weighs all columns alike, in any unit."
        else:
            scale, note = "standard", _SCALE_NOTES["standard"]
        return dataclasses.replace(self, scale=scale, scale_note=note)

    def resolve_scale_for(self, parameters: Parameters) -> Self:
        """Apply `resolve_scale` for an algorithm or a subspace method."""
        return self.resolve_scale(parameters.get_values().get("metric"), find_distance_flag(parameters))

    def add_summary(self, output: CommandOutput) -> None:
        """Add the columns that were used or excluded, and their preprocessing, to `output`."""
        reasons = dict(self.exclusion_reasons)
        output.json_fields |= {"column_names": self.column_names, "left_out": reasons, "scale": self.scale}
        output.notes += self.list_notes()

    def list_notes(self) -> list[str]:
        names = self.column_names
        notes = [f"Used {format_count(len(names), 'column')}: {format_list(names, 8)}."]
        notes += list_exclusion_notes(self.exclusion_reasons)
        if incomplete_count := int(np.isnan(self.table.values).any(axis=1).sum()):
            treatment = _MISSING_NOTES.get(self.missing or "", "compared on the values present")
            notes.append(f"{format_count(incomplete_count, 'row')} with missing values: {treatment}.")
        return [*filter(None, [*notes, self.scale_note])]


@dataclass(frozen=True)
class InputOptions(ReadOptions):
    file: FileArgument
    columns: Annotated[list[str] | None, create_option("A,B", "Use only these columns.")] = None
    ignore: Annotated[list[str] | None, create_option("A,B", "Exclude these columns.")] = None
    truth: TruthOption = None
    scale: Annotated[
        str | None,
        create_option(
            "MODE", "standard (the default, unless auto-cluster chooses), minmax, robust, auto or none."
        ),
    ] = None
    missing: MissingOption = None

    def read_table(self) -> "InputTable":
        return read_input(self.file, self)

    def load_data(self, numeric_only: bool = False, weight_column: str | None = None) -> InputData:
        return self.select_data(self.read_table(), numeric_only=numeric_only, weight_column=weight_column)

    def select_data(
        self,
        input_table: "InputTable",
        other_columns: Sequence[str] = (),
        numeric_only: bool = False,
        weight_column: str | None = None,
    ) -> InputData:
        """Apply these options to `input_table`. `other_columns` and `weight_column` are not features."""
        names = input_table.column_names
        excluded = [*split_values(self.ignore, names), *other_columns]
        excluded += [name for name in (self.truth, weight_column) if name is not None]
        selection = input_table.select(split_values(self.columns, names), excluded, numeric_only)
        truth = self.read_truth(input_table)
        weights = None if weight_column is None else input_table.read_numbers(weight_column)
        return InputData(
            input_table,
            selection.table,
            truth,
            selection.exclusion_reasons,
            self.missing,
            self.scale,
            weights=weights,
        )

    def read_truth(self, input_table: "InputTable") -> NumpyArray | None:
        return None if self.truth is None else input_table.read_labels(self.truth)
