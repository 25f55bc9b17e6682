"""Models whose summary is absent or damaged."""

import json
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest

import covey
from covey_service.models.serialization import decode_model_file, encode_model_file
from testkit.sql_cases import make_customers
from tests.storage.make_fixtures import FIXTURES


@pytest.fixture
def exported(local):
    model = local.fit(make_customers(0), covey.KMeans(3), missing="impute")
    return decode_model_file(memoryview(local.export_model(model)))


def test_a_file_keeps_the_summary(local):
    table = make_customers(0)
    model = local.fit(table, covey.KMeans(3), missing="impute")
    imported = local.import_model(local.export_model(model))
    assert list(imported.get_rules()) == list(model.get_rules())
    assert imported.predict(table.assign(visits=1), drift=True).drift.columns == ["visits"]


def test_models_of_the_first_format_lack_a_summary_but_export_exact_sql(local):
    directory, exported_kinds = FIXTURES / "format-1", set()
    for stored in json.loads((directory / "expected.json").read_text())["models"].values():
        model = local.import_model((directory / "store/spaces/default/models" / stored["id"]).read_bytes())
        table = pd.DataFrame(stored["rows"])
        with pytest.raises(covey.FailedPrecondition, match=r"did not record rules: (refit|repeat)"):
            model.get_rules()
        with pytest.raises(covey.FailedPrecondition, match="did not record the training distribution"):
            model.predict(table, drift=True)
        if model.kind in ("kmeans", "bisecting_kmeans", "kmedoids", "gaussian_mixture", "auto"):
            labels = duckdb.from_df(table).query("t", model.to_sql("t")).df()["cluster"]
            assert labels.tolist() == stored["answers"]["labels"]
            exported_kinds.add(model.kind)
    assert len(exported_kinds) >= 4


@pytest.mark.parametrize(
    ("key", "index", "value"),
    [
        ("rule_conditions", (0, 0, 0), 99),
        ("rule_conditions", (0, 0, 0), 0.5),
        ("rule_conditions", (0, 0, 1), 2),
        ("rule_conditions", (0, 0, 2), np.nan),
        ("rule_conditions", (0, 0, 4), 99),
        ("rule_counts", (0, 0), np.inf),
        ("drift_quantiles", (0, 0), 1e9),
        ("drift_counts", 0, -1),
        ("drift_fractions", 0, np.nan),
    ],
)
def test_import_rejects_an_entry_out_of_range(local, exported, key, index, value):
    array = exported.summary[key].copy()
    array[index] = value
    with pytest.raises(covey.InvalidArgument) as raised:
        local.import_model(encode_model_file(replace(exported, summary={**exported.summary, key: array})))
    assert raised.value.reason == covey.Reason.INVALID_MODEL


def test_import_rejects_an_array_of_another_shape(local, exported):
    for key, array in exported.summary.items():
        summary = {**exported.summary, key: np.append(array, array)}
        with pytest.raises(covey.InvalidArgument, match=key):
            local.import_model(encode_model_file(replace(exported, summary=summary)))
