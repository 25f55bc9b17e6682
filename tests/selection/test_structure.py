import numpy as np
import pandas as pd
import pytest

from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from covey_service.selection.structure import detect_structure
from testkit import public_data
from testkit.correlated import UNIMODAL, draw_factor_model
from testkit.generators import make_blobs, make_separated_blobs
from testkit.shapes import SHAPES


def detect_in_matrix(values, categories=0, weights=None, seed=0):
    values = np.array(values, float, order="C")
    data = Features(values, np.full(values.shape[1], categories), weights)
    return detect_structure(data, seed, ExecutionContext())


@pytest.mark.parametrize(("rows", "columns"), [(50, 1), (50, 20), (200, 2), (600, 5)])
@pytest.mark.parametrize("mixing", ["none", "scaled", "correlated"])
@pytest.mark.parametrize("shape", ["uniform", "normal"])
def test_one_box_or_gaussian_has_no_structure(shape, mixing, rows, columns):
    random = np.random.default_rng(rows + columns)
    mix = random.normal(size=(columns, columns))
    mix = {"none": np.eye(columns), "scaled": np.diag(np.exp(mix[0])), "correlated": mix}[mixing]
    assert not detect_in_matrix(getattr(random, shape)(size=(rows, columns)) @ mix + 1e6)


def test_a_large_uniform_table_has_no_structure():
    assert not detect_in_matrix(np.random.default_rng(0).random((20_000, 2)))


@pytest.mark.parametrize("shape", ["exponential", "lognormal", "poisson"])
def test_a_long_tail_or_small_counts_have_no_structure(shape):
    assert not detect_in_matrix(getattr(np.random.default_rng(0), shape)(size=(400, 2)))


@pytest.mark.parametrize("columns", [3, 12])
def test_independent_categories_have_no_structure(columns):
    values = np.random.default_rng(0).choice([0, 1, 2, np.nan], (200, columns), p=[0.5, 0.3, 0.15, 0.05])
    assert not detect_in_matrix(values, categories=3)


@pytest.mark.parametrize("name", ["shapes/sipu_s1", "shapes/sipu_s3", "shapes/fcps_hepta", "uci/seeds"])
def test_public_numeric_tables_have_structure(name):
    assert detect_in_matrix(public_data.load_matrix(f"{name}.csv")[0])


def test_one_hot_columns_have_structure_only_if_their_categories_are_dependent():
    codes = np.random.default_rng(0).integers(3, size=(300, 5))
    assert not detect_in_matrix(np.eye(3)[codes].reshape(300, -1))
    codes[:250] = codes[:250, :1]
    assert detect_in_matrix(np.eye(3)[codes].reshape(300, -1))


def test_standardized_penguins_have_structure():
    values = public_data.load_frame("categorical/penguins.csv")[0].filter(regex="_mm|_g").dropna()
    assert detect_in_matrix((values - values.mean()) / values.std())


def test_votes_have_structure():
    codes = np.transpose(
        [pd.factorize(column)[0] for _, column in public_data.load_frame("categorical/vote.csv")[0].items()]
    )
    assert detect_in_matrix(np.where(codes < 0, np.nan, codes), categories=2)


@pytest.mark.parametrize(
    ("make_table", "shape"),
    [(make_blobs, (500, 10)), (make_separated_blobs, (50, 3)), (make_separated_blobs, (60, 90))],
)
def test_blobs_have_structure(make_table, shape):
    assert detect_in_matrix(make_table(*shape, 4))


def test_a_small_far_cluster_is_not_taken_for_a_tail():
    values = np.random.default_rng(0).normal(size=(500, 2))
    values[:10, 0] += 20
    assert detect_in_matrix(values)


@pytest.mark.parametrize("values", [[[0], [1]], [[0, 5], [1, 5], [3, 5]], [[0, 1, 2], [1, 0, 5], [3, 3, 3]]])
def test_tiny_table_has_no_structure(values):
    assert not detect_in_matrix(values)


@pytest.mark.parametrize("shape", [(150, 4), (500, 10), (2000, 20)])
@pytest.mark.parametrize("name", UNIMODAL)
def test_correlated_unimodal_table_has_no_structure(name, shape):
    assert not detect_in_matrix(UNIMODAL[name](np.random.default_rng(7), shape))


@pytest.mark.parametrize("name", ["iris", "wine", "seeds", "breast_cancer_wisconsin_prognostic"])
def test_labeled_tables_have_structure(name):
    assert detect_in_matrix(np.load(public_data.get_path(f"quality/tables/{name}.npz"))["data"])


@pytest.mark.parametrize("name", ["one_outlier", "parallel_elongated"])
def test_an_outlier_or_elongation_does_not_hide_structure(name):
    assert detect_in_matrix(pd.read_csv(public_data.get_path(f"faults/{name}.csv")))


@pytest.mark.parametrize("name", ["rings", "moons", "spirals", "stripes", "many Gaussians"])
def test_shapes_have_structure(name):
    assert detect_in_matrix(SHAPES[name](np.random.default_rng(1))[0])


def test_single_column_with_two_modes_has_structure():
    assert detect_in_matrix(
        np.random.default_rng(0).normal(size=(200, 1)) + 6 * (np.arange(200) % 2)[:, None]
    )


def test_flags_have_structure_only_if_they_depend_on_another_column():
    rng = np.random.default_rng(0)
    values = np.c_[rng.normal(size=(400, 2)), rng.random((400, 4)) < [0.5, 0.3, 0.1, 0.01]]
    assert not detect_in_matrix(values)
    values[:, 0] += 1.5 * values[:, 2]
    assert detect_in_matrix(values)


def test_missing_cells_neither_create_nor_hide_structure():
    rng = np.random.default_rng(0)
    is_missing = rng.random((600, 5)) < 0.15
    assert not detect_in_matrix(np.where(is_missing, np.nan, np.exp(draw_factor_model(rng, (600, 5)))))
    assert detect_in_matrix(np.where(is_missing, np.nan, make_separated_blobs(600, 5, 3)))


@pytest.mark.parametrize("weight_scale", [1, 1e-20, 1e20])
def test_weights_create_and_remove_structure(weight_scale):
    values = np.random.default_rng(0).random((1000, 2))
    assert detect_in_matrix(values, weights=weight_scale * np.where(abs(values[:, 0] - 0.5) < 0.2, 1.0, 20.0))
    values[:30] += 5
    assert detect_in_matrix(values)
    assert not detect_in_matrix(values, weights=weight_scale * np.where(values[:, 0] > 5, 1e-6, 1.0))


def test_copies_of_continuous_rows_are_no_structure():
    values = draw_factor_model(np.random.default_rng(0), (100, 4))
    assert not detect_in_matrix(values.repeat(15, axis=0))
    assert not detect_in_matrix(values, weights=np.full(100, 15.0))
