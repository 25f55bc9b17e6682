"""Drift: no alarm for clean batches, and the right columns for changed ones."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency

import covey
from covey_service.models.drift import detection


def make_table(row_count, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "normal": random.normal(50, 5, row_count),
            "skewed": random.lognormal(3, 2, row_count),
            "heavy": random.standard_cauchy(row_count),
            "rounded": random.normal(5, 0.1, row_count).round(1),
            "sparse": random.exponential(1, row_count) * (random.random(row_count) < 0.1),
            "constant": 0.1,
            "gaps": np.where(random.random(row_count) < 0.1, np.nan, random.random(row_count)),
            "flag": random.random(row_count) < 0.3,
            "plan": pd.Categorical.from_codes(
                random.choice(3, row_count, p=[0.6, 0.3, 0.1]), ["a", "b", "c"]
            ),
            "city": pd.Categorical(random.zipf(1.5, row_count).clip(0, 300)).rename_categories("c{}".format),
        }
    )


@pytest.fixture(scope="module")
def fit_table():
    with covey.Client.local() as client:
        yield lambda table, **options: client.fit(
            table, covey.KMeans(3), **{"scale": "auto", "missing": "impute"} | options
        )


@pytest.fixture(scope="module")
def model(fit_table):
    return fit_table(make_table(3000, 0))


def check_drift(model, batch, **options):
    return model.predict(batch, drift=True, **options).drift


@pytest.mark.parametrize("training_row_count", [20, 300, 20_000])
def test_clean_batches_raise_no_alarm(fit_table, training_row_count):
    model = fit_table(make_table(training_row_count, 0))
    for seed, row_count in enumerate([1, 1, 2, 5, 50, 50, 50, 500, 40_000], 1):
        drift = check_drift(model, make_table(row_count, seed))
        assert (drift.detected, drift.columns, drift.row_count) == (False, [], row_count), drift


def test_five_million_rows_with_a_negligible_shift_raise_no_alarm(local):
    random = np.random.default_rng(0)
    model = local.fit(random.normal(size=(100_000, 1)), covey.KMeans(3))
    assert not check_drift(model, 0.03 + random.standard_normal((5_000_000, 1), np.float32)).detected


@pytest.mark.parametrize("training_row_count", [100, 2000])
def test_one_changed_column_among_a_thousand(local, training_row_count):
    random = np.random.default_rng(0)
    model = local.fit(random.normal(size=(training_row_count, 1000)), covey.KMeans(4))
    for row_count in (1, 50, 2000):
        batch = random.normal(size=(row_count, 1000))
        assert not check_drift(model, batch).detected
    batch[:, 17] += 2
    assert check_drift(model, batch).columns == ["column 17"]


def test_float32_rounding_is_not_drift(local):
    values = make_table(2000, 0)[["rounded", "constant"]].to_numpy()
    assert not check_drift(local.fit(values, covey.KMeans(2)), values.astype(np.float32)).detected
    assert not check_drift(local.fit(values.astype(np.float32), covey.KMeans(2)), values).detected


@pytest.mark.parametrize(
    ("column", "change", "row_count", "kind"),
    [
        ("normal", lambda cells: cells * 100, 10, "distribution"),
        ("skewed", lambda cells: cells * 100, 50, "distribution"),
        ("heavy", lambda cells: cells * 100, 50, "distribution"),
        ("sparse", lambda cells: cells * 100, 500, "distribution"),
        ("constant", lambda cells: cells + 0.001, 50, "distribution"),
        ("normal", lambda cells: cells + 2.5, 500, "distribution"),
        ("normal", lambda cells: 2 * cells - 50, 500, "distribution"),
        ("normal", lambda cells: cells / 2 + 25, 500, "distribution"),
        ("flag", lambda cells: ~cells, 100, "distribution"),
        ("normal", lambda cells: cells.mask(cells.index % 10 == 0), 50, "missing"),
        ("gaps", lambda cells: cells * np.nan, 50, "missing"),
        ("gaps", lambda cells: cells.fillna(cells.bfill()).ffill(), 500, "missing"),
        ("plan", lambda cells: cells.astype(str).mask(cells.index % 10 == 0, "new"), 50, "unseen"),
        ("plan", lambda cells: cells.astype(str).replace("b", "c"), 100, "category"),
    ],
)
def test_only_the_changed_column_is_named(model, column, change, row_count, kind):
    batch = make_table(row_count, 1)
    drift = check_drift(model, batch.assign(**{column: change(batch[column])}))
    assert drift.detected and drift.columns == [column]
    assert [finding.kind for finding in drift.findings if finding.name] == [kind]


def test_columns_are_worst_first_and_findings_state_the_fractions(client):
    model, batch = client.fit(make_table(3000, 0), covey.MixedMixture(2)), make_table(1000, 1)
    assert model.predict(batch).drift is None
    plans = batch["plan"].astype(str).mask(batch.index % 4 == 0, "new")
    drift = check_drift(
        model, batch.assign(normal=batch["normal"] + 3, rounded=9.0, plan=plans).iloc[:, ::-1]
    )
    assert drift.columns == ["rounded", "plan", "normal"] and "rounded, plan, normal" in str(drift)
    [unseen] = (finding for finding in drift.findings if finding.name == "plan")
    assert unseen == covey.DriftFinding(
        "unseen", 8, "plan", "unseen: 'new'", 0, 0.25, pytest.approx(np.pi / 3)
    )


@pytest.mark.parametrize("missing", ["impute", "skip"])
def test_missing_rates_are_those_before_preprocessing(fit_table, missing):
    model = fit_table(make_table(3000, 0), missing=missing)
    assert not check_drift(model, make_table(3000, 1)).detected
    assert check_drift(model, make_table(3000, 1).dropna()).columns == ["gaps"]


def test_cluster_shares_reveal_a_change_that_no_column_shows(local):
    random = np.random.default_rng(0)
    signs = random.choice([-5, 5], (2000, 2))
    table = random.normal(signs)
    refitted = local.refit(local.fit(np.add(table, [0, 10]), covey.KMeans(4)), table)
    model = local.rename_clusters(refitted, dict.fromkeys(refitted.cluster_ids, "Named"))
    assert not check_drift(model, random.normal(signs)).detected
    drift = check_drift(model, random.normal(signs[:, [0, 0]]))
    assert drift.detected and drift.cluster_shares_changed and drift.columns == []
    assert drift.findings[0].description.endswith("(Named)")


def test_weights_define_the_training_distribution(fit_table):
    table, batch = make_table(5000, 0), make_table(5000, 1)
    model = fit_table(table, sample_weight=np.where(table["flag"] & (table["plan"] != "a"), 0.5, 0))
    assert not check_drift(model, batch[batch["flag"] & (batch["plan"] != "a")]).detected
    assert set(check_drift(model, batch).columns) == {"flag", "plan"}


def test_an_update_adds_its_rows_to_the_baseline(local):
    first, second = (make_table(300, seed)[["normal", "gaps", "plan"]] for seed in (0, 1))
    second = second.assign(normal=second["normal"] + 30, gaps=np.nan, plan="new")
    model, both = local.fit(first, covey.Cobweb()), pd.concat([first, second])
    assert set(check_drift(model, both).columns) == {"normal", "gaps", "plan"}
    updated = model.update(second)
    assert check_drift(updated, both).columns == []
    assert set(check_drift(updated, second).columns) == {"normal", "gaps", "plan"}


def test_the_likelihood_ratio_is_half_of_scipys_g_statistic():
    statistic = chi2_contingency([[30, 170], [20, 30]], correction=False, lambda_="log-likelihood").statistic
    divergences = detection._compute_divergences(np.array([0.15, 0.4]), np.array(0.2))
    assert 2 * divergences @ [200, 50] == pytest.approx(statistic)


def test_the_server_counts_checks_and_findings(server):
    def read_counts():
        return [
            server.get_metric("covey_drift_checks_total", outcome="clean"),
            server.get_metric("covey_drift_checks_total", outcome="drifted"),
            server.get_metric("covey_drift_findings_total", kind="distribution"),
            server.get_metric("covey_drift_effect_size_count"),
        ]

    values, before = np.random.default_rng(0).random((200, 2)), read_counts()
    with server.create_client() as client:
        model = client.fit(values, covey.KMeans(2))
        model.predict(values)
        for batch in (values, values, values + 5):
            check_drift(model, batch)
    assert np.subtract(read_counts(), before).tolist() == [2, 1, 2, 1]
