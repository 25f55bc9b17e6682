"""Writes a store that every later version must open: `python -m tests.storage.make_fixtures`.

Give `LATEST_STORE` a new name for each release that changes the format or the stored arrays, and run it.
Never regenerate the directory of a released version.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import covey
from testkit.samples import make_customers, make_planted_pair, make_three_blobs
from testkit.servers import ServerProcess, wait_until

FIXTURES = Path(__file__).with_name("fixtures")
LATEST_STORE = "format-2"


def make_tables():
    mixed = make_customers(40)[0]
    incomplete = mixed.copy()
    incomplete.loc[3, "age"] = np.nan
    numeric_tables = {"blobs": make_three_blobs(45)[0], "planted": make_planted_pair(300, 4)}
    return {"mixed": mixed, "incomplete": incomplete} | {
        name: pd.DataFrame(values, columns=list("abcd")) for name, values in numeric_tables.items()
    }


# Model name -> (table name, algorithm or subspace method, options).
MODEL_SPECS = {
    "kmeans": ("mixed", covey.KMeans(2), {"scale": "standard"}),
    "kmodes": ("mixed", covey.KMeans(2, metric="hamming"), {}),
    "bisecting_kmeans": ("blobs", covey.BisectingKMeans(3), {"scale": "minmax"}),
    "kmedoids": ("blobs", covey.KMedoids(3, metric="manhattan"), {}),
    "gower": ("incomplete", covey.KMedoids(2, metric="gower"), {}),
    "agglomerative": ("incomplete", covey.Agglomerative("ward", k=2), {"scale": "robust", "missing": "skip"}),
    "gaussian_mixture": ("blobs", covey.GaussianMixture(3), {"scale": "standard"}),
    "dbscan": ("incomplete", covey.Dbscan(1.0, 4), {"scale": "standard", "missing": "impute"}),
    "cobweb": ("incomplete", covey.Cobweb(), {}),
    "mixed_mixture": ("incomplete", covey.MixedMixture(2), {}),
    "hdbscan": ("blobs", covey.Hdbscan(5), {}),
    "lumbermark": ("blobs", covey.Lumbermark(3), {"scale": "standard"}),
    "spectral": ("blobs", covey.Spectral(3, neighbors=8), {}),
    "auto_cluster": ("incomplete", covey.AutoCluster(), {}),
    "refit": ("blobs", covey.GaussianMixture(3), {"scale": "auto", "profile_columns": ["d"]}),
    "auto": ("planted", covey.Auto(), {}),
    "subclu": ("planted", covey.Subclu(0.01, 40), {"scale": "minmax"}),
    "dynamic_eps": ("planted", covey.DynamicEps(40), {}),
}


def fit_model(client, model_name, **options):
    """Fit and store the model named `model_name` in `MODEL_SPECS`. Return it and its table."""
    table_name, algorithm, spec_options = MODEL_SPECS[model_name]
    method_call = client.search_subspaces if isinstance(algorithm, covey.SubspaceMethod) else client.fit
    data = make_tables()[table_name]
    return client.get_model(method_call(data, algorithm, name=model_name, **spec_options, **options)), data


def collect_outputs(client, name, rows):
    """Return the stored model's attributes and its predictions for `rows`, as JSON-serializable lists."""
    model, prediction = client.get_model(name), client.predict(name, rows)
    outputs = {
        "fitted_labels": model.labels,
        "centers": model.centers,
        "labels": prediction.labels,
        "distances": prediction.distances,
        "probabilities": prediction.probabilities,
    }
    if prediction.memberships is None:
        outputs["outlier_scores"] = client.predict(name, rows, outlier_scores=True).outlier_scores
    else:
        outputs["memberships"] = np.concatenate(prediction.memberships)
    if model.kind == "agglomerative":
        outputs["cut"] = model.cut(k=4)
    return {key: values.tolist() for key, values in outputs.items() if values is not None}


def collect_descriptions(client, name):
    """Return what a model of format 2 records beyond its predictions."""
    model = client.get_model(name)
    rules = [[rule.cluster, rule.precision, rule.recall] for rule in model.get_rules()]
    versions = [version.id for version in client.list_versions(name)]
    return [list(model.cluster_names.values()), list(model.reasons), rules, versions]


def serialize_clusters(result):
    return [[list(cluster.columns), cluster.rows.tolist()] for cluster in result.clusters]


def populate_store(client):
    expected = {"models": {}}
    for name in MODEL_SPECS:
        model, data = fit_model(client, name)
        if name == "refit":  # one cluster is replaced, so the ids have a gap
            data.loc[model.labels == 0, "a"] += 100
            client.rename_clusters(name, {1: "kept"})
            model = client.refit(name, data, name=name)
            assert model.cluster_ids == (1, 2, 3)
        assert model.info.clusters, name
        rows = data.iloc[:: len(data) // 10].to_dict("list")
        expected["models"][name] = {
            "id": model.id,
            "kind": model.kind,
            "rows": rows,
            "answers": collect_outputs(client, name, pd.DataFrame(rows)),
            "descriptions": collect_descriptions(client, name),
        }
    dataset = client.upload(make_tables()["mixed"])
    expected["dataset"] = {
        "id": dataset.id,
        "distances": client.predict("kmeans", dataset).distances.tolist(),
    }
    job = client.start_search(make_tables()["planted"], covey.Subclu(0.01, 40))
    expected["job"] = {"id": job.id, "clusters": serialize_clusters(client.job_result(job))}
    return expected


def main():
    target = FIXTURES / LATEST_STORE
    with tempfile.TemporaryDirectory() as directory, ServerProcess(Path(directory), wait=False) as server:
        with server.create_client() as client:
            expected = populate_store(client)
        wait_until(lambda: not (server.store / "pending").exists())
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(server.store, target / "store")
    (target / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
