"""The options that derive from the SDK's dataclasses."""

import dataclasses
import re
from typing import Annotated

import pytest
import typer

import covey
from covey.algorithms import ALGORITHM_TYPES, METHOD_TYPES
from covey_service.cli.algorithm_options import create_option_group, find_distance_flag
from covey_service.cli.options import expand_option_groups


def list_flags(help_text):
    return set(re.findall(r"^  (?:-k, )?--([\w-]+)", help_text, re.MULTILINE))


@pytest.mark.parametrize(
    ("command", "base", "types"),
    [("fit", covey.Algorithm, ALGORITHM_TYPES), ("search", covey.SubspaceMethod, METHOD_TYPES)],
)
def test_every_sdk_parameter_has_a_flag(local_cli, command, base, types):
    assert set(types) == {
        subclass for subclass in base.__subclasses__() if subclass.__module__ == base.__module__
    }
    expected = {field.name.replace("_", "-") for subclass in types for field in dataclasses.fields(subclass)}
    assert expected <= list_flags(local_cli.run_text(command, "--help"))


def test_select_k_omits_flags_that_determine_k(local_cli):
    flags = list_flags(local_cli.run_text("select-k", "--help"))
    assert {"linkage", "covariance", "seed"} <= flags and not flags & {"k", "threshold", "eps", "acuity"}


def test_new_dataclass_gets_name_flags_and_help(capsys):
    def create_field(**metadata):
        defaults = {"help": "Its help.", "choices": (), "is_distance": False, "replaces_k": False}
        return dataclasses.field(default=None, metadata=defaults | metadata)

    @dataclasses.dataclass(frozen=True)
    class MeanShift(covey.Algorithm):
        kind = "mean_shift"
        bandwidth: float | None = create_field(is_distance=True)
        kernel: str | None = create_field(choices=("flat", "bi_weight"))
        bin_seeding: bool | None = create_field()

    types, algorithms, app = [*ALGORITHM_TYPES, MeanShift], [], typer.Typer(rich_markup_mode=None)

    @app.command()
    @expand_option_groups
    def build_algorithm(*, options: Annotated[object, create_option_group("algorithm", "", types)]):
        algorithms.append(options.build_parameters(types))

    for arguments in (
        "--algorithm mean-shift",
        "--bandwidth 2 --kernel bi-weight --no-bin-seeding",
        "--help",
    ):
        app(arguments.split(), standalone_mode=False, terminal_width=200)
    assert algorithms == [MeanShift(), MeanShift(2.0, "bi_weight", False)]
    assert [*map(find_distance_flag, algorithms)] == [None, "--bandwidth"]
    assert "mean-shift: Its help. One of flat, bi-weight." in " ".join(capsys.readouterr().out.split())
