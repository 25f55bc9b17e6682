"""A command's output, printed as text or as JSON."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

import covey
from covey.report.cluster_tables import count_cluster_rows
from covey.results.display import escape_unprintable, format_count, format_list
from covey.type_aliases import NumpyArray
from covey_service.cli import terminal
from covey_service.cli.json_output import JsonFields, encode_json


@dataclass
class CommandOutput:
    heading: str
    json_fields: JsonFields
    tables: list[terminal.TextTable] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warning: str = ""  # printed directly below the heading
    cluster_names: Mapping[int, str] = field(default_factory=dict)  # shown beside each column "cluster"

    def add_scores(self, scores: Mapping[str, float]) -> None:
        """Add `scores` to the JSON, and the finite ones to the heading."""
        self.json_fields["scores"] = dict(scores)
        for name, value in scores.items():
            if math.isfinite(value):
                self.heading += f", {name.replace('_', ' ')} {value:{'.1%' if name == 'coverage' else '.3f'}}"

    def print_result(self, as_json: bool) -> None:
        """Print to standard output. With `as_json`, the warning and the notes go to standard error."""
        if as_json:
            for note in filter(None, [self.warning, *self.notes]):
                terminal.write_stderr(note)
            terminal.write_stdout(encode_json(self.json_fields))
            return
        blocks = [
            "\n".join(map(escape_unprintable, filter(None, [self.heading, self.warning]))),
            *(
                terminal.format_table(self._insert_names(table))
                for table in self.tables
                if any(table.values())
            ),
            "\n".join(map(escape_unprintable, self.notes)),
        ]
        terminal.write_stdout("\n\n".join(filter(None, blocks)))

    def _insert_names(self, table: terminal.TextTable) -> terminal.TextTable:
        columns: dict[str, Sequence[object]] = {}
        for heading, cells in table.items():
            columns[heading] = cells
            if heading == "cluster" and self.cluster_names:
                columns["cluster name"] = [self.cluster_names.get(cast(int, cell), "") for cell in cells]
        return columns

    def add_size_notes(self, labels: NumpyArray, listed_count: int, cluster_count: int) -> None:
        """Note the clusters that a table omits, and the rows that are in none."""
        if listed_count < cluster_count:
            self.notes.append(f"These are the largest {listed_count}; --top lists more.")
        if noise_count := int((labels < 0).sum()):
            self.notes.append(f"In no cluster, and labeled -1: {format_count(noise_count, 'row')}.")

    def add_size_table(self, labels: NumpyArray, cluster_ids: Sequence[int], top: int) -> None:
        """Add the row counts of the `top` largest of `cluster_ids`, or of all if it is 0."""
        sizes = count_cluster_rows(labels, cluster_ids, top or None)
        self.tables.append({"cluster": [*sizes], "rows": [*sizes.values()]})
        self.add_size_notes(labels, len(sizes), len(cluster_ids))


def describe_resources(
    resource_type: str,
    resources: Sequence[covey.ModelInfo | covey.Job],
    columns: terminal.TextTable,
    json_objects: list[JsonFields],
) -> CommandOutput:
    """Return a listing of models or jobs, with `columns` between the id and the timestamps."""
    table = {"id": [resource.id for resource in resources], **columns}
    timestamps = {
        "created": [resource.created for resource in resources],
        "expires": [resource.expires for resource in resources],
    }
    for name, times in timestamps.items():
        if any(times):
            table[name] = [f"{time:%Y-%m-%d %H:%M} UTC" if time else "" for time in times]
    damaged_ids = [resource.id for resource in resources if resource.damaged]
    return CommandOutput(
        format_count(len(resources), resource_type),
        {f"{resource_type}s": json_objects},
        [table],
        warning=f"Damaged: {format_list(damaged_ids)}" if damaged_ids else "",
    )
