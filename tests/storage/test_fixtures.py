"""Stores that earlier versions wrote still open, and give the recorded outputs."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import covey
from covey.v1.algorithm_pb2 import Algorithm
from covey.v1.search_pb2 import SubspaceMethod
from testkit.servers import ServerProcess
from tests.storage.make_fixtures import (
    FIXTURES,
    LATEST_STORE,
    collect_descriptions,
    collect_outputs,
    serialize_clusters,
)

MODEL_KINDS = {
    field.name
    for message in (Algorithm, SubspaceMethod)
    for field in message.DESCRIPTOR.oneofs_by_name["kind"].fields
} - {"auto_cluster"}  # its models have the kind that it chose


@pytest.mark.parametrize("store_name", ["format-1", "format-1-revision-2", LATEST_STORE])
def test_store_of_each_format_version_gives_recorded_outputs(store_name, tmp_path):
    directory = FIXTURES / store_name
    expected = json.loads((directory / "expected.json").read_text())
    shutil.copytree(directory / "store", tmp_path / "store")
    with ServerProcess(tmp_path, wait=False) as server, server.create_client() as client:
        listed = {model.name: (model.id, model.kind) for model in client.list_models() if model.name}
        assert listed == {name: (model["id"], model["kind"]) for name, model in expected["models"].items()}
        assert store_name != LATEST_STORE or {kind for _, kind in listed.values()} == MODEL_KINDS
        for name, model in expected["models"].items():
            if "descriptions" in model:
                assert collect_descriptions(client, name) == model["descriptions"]
            else:
                with pytest.raises(covey.FailedPrecondition, match="did not record rules"):
                    client.get_rules(name)
            imported = client.import_model(
                (directory / "store/spaces/default/models" / model["id"]).read_bytes()
            )
            for reference in (name, imported.id):
                outputs = collect_outputs(client, reference, pd.DataFrame(model["rows"]))
                assert outputs.keys() == model["answers"].keys()
                for key, values in model["answers"].items():
                    np.testing.assert_allclose(outputs[key], values, 1e-9, 1e-12, err_msg=f"{name}: {key}")
        distances = client.predict("kmeans", covey.Dataset(expected["dataset"]["id"])).distances
        np.testing.assert_allclose(distances, expected["dataset"]["distances"], 1e-9)
        assert (
            serialize_clusters(client.job_result(expected["job"]["id"])) == expected["job"]["clusters"] != []
        )
