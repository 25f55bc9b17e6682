"""Public data sets, which live beside the checkout. A test that needs one is skipped without them."""

import os
from pathlib import Path

import pandas as pd
import pytest

DATA_DIRECTORY = Path(os.environ.get("COVEY_DATA") or Path(__file__).parents[2] / "shared" / "data")


def get_path(name):
    if not (DATA_DIRECTORY / name).exists():
        pytest.skip(f"the public data file {name} is absent; COVEY_DATA names its directory")
    return DATA_DIRECTORY / name


def load_frame(name):
    """A CSV's columns, and the class that its authors gave each row."""
    table = pd.read_csv(get_path(name))
    return table.drop(columns="class"), table["class"].to_numpy()


def load_matrix(name):
    table, classes = load_frame(name)
    return table.to_numpy(float).copy(order="C"), classes
