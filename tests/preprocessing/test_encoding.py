"""Weighted imputation and scaling, and columns at the limits of floating-point precision."""

import numpy as np
import pytest

from covey.errors import InvalidArgument
from covey.tables.table import Column, Table
from covey_service.preprocessing.encoding import Encoding

SCALES = ["standard", "minmax", "robust"]
COLUMNS = (Column("x"), Column("y"), Column("kind", ("a", "b", "c")))


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("missing", [None, "impute", "skip"])
@pytest.mark.parametrize("seed", range(5))
def test_integer_weight_equals_repeating_the_row(execution, scale, missing, seed):
    generator = np.random.default_rng(seed)
    values = np.column_stack([generator.lognormal(size=(25, 2)), generator.integers(3, size=25)])
    values[generator.random(values.shape) < 0.1] = np.nan
    counts = generator.integers(5, size=25)
    values[counts == 0, 0] = np.inf
    encoding, encoded = Encoding.fit_transform(
        Table(values, COLUMNS), scale, missing, True, execution, counts.astype(float)
    )
    expected_encoding, expected = Encoding.fit_transform(
        Table(np.repeat(values, counts, axis=0), COLUMNS), scale, missing, True, execution
    )
    np.testing.assert_allclose(encoding.scaling, expected_encoding.scaling, rtol=1e-12)
    np.testing.assert_array_equal(encoded.features.weights, encoded.select_kept(counts))
    assert encoded.features.weights.all()
    repeated_features = np.repeat(encoded.features.values, encoded.select_kept(counts), axis=0)
    np.testing.assert_allclose(repeated_features, expected.features.values, atol=1e-12)


@pytest.mark.parametrize("scale", SCALES)
def test_equal_fractional_weights_equal_no_weights(execution, scale):
    table = Table(np.random.default_rng(0).normal(size=(30, 2)))
    weighted, _ = Encoding.fit_transform(table, scale, None, False, execution, np.full(30, 1 / 30))
    unweighted, _ = Encoding.fit_transform(table, scale, None, False, execution)
    np.testing.assert_allclose(weighted.scaling, unweighted.scaling)


def test_error_row_index_counts_rows_of_weight_zero(execution):
    table = Table(np.array([[np.nan], [1.0], [np.nan]]))
    with pytest.raises(InvalidArgument) as raised:
        Encoding.fit_transform(table, None, None, False, execution, np.array([0.0, 1.0, 1.0]))
    assert raised.value.row == 2


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(
    "pair", [(0.3, 0.1 + 0.2), (-7e20, np.nextafter(-7e20, 0)), (np.float32(0.7), np.float32(0.70000005))]
)
def test_column_of_rounding_error_is_constant(execution, scale, pair):
    values = np.array(pair * 10)[:, None]
    encoding, encoded = Encoding.fit_transform(Table(values), scale, None, False, execution)
    assert not encoded.features.values.any()
    assert np.abs(encoding.transform(values, None, execution).features.values).max() < 1e-6


def test_robust_scaling_ignores_interquartile_range_of_rounding_error(execution):
    values = np.array([0.3, 0.1 + 0.2] * 10 + [5.0])[:, None]
    encoding, _ = Encoding.fit_transform(Table(values), "robust", None, False, execution)
    assert encoding.scaling[1, 0] == pytest.approx(values.std())


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(("factor", "offset"), [(1e-170, 0), (1e-300, 0), (1, 2.0**52)])
def test_scaling_is_independent_of_magnitude(execution, scale, factor, offset):
    values = np.array([[0.0], [2.0], [2.0], [4.0]])
    _, expected = Encoding.fit_transform(Table(values), scale, None, False, execution)
    _, encoded = Encoding.fit_transform(Table(values * factor + offset), scale, None, False, execution)
    assert np.ptp(encoded.features.values) >= 1
    if not offset:
        np.testing.assert_allclose(encoded.features.values, expected.features.values, atol=1e-12)
