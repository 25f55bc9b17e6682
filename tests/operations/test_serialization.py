"""Stored models and their ids are compatible with those of version 0.1.0."""

from pathlib import Path

import numpy as np
import pytest

import covey
from covey_service.models.serialization import decode_model_file, encode_model_file
from covey_service.storage.file_format import PREFIX_BYTES

MODEL_DIRECTORY = Path(__file__).parents[1] / "storage/fixtures/format-1/store/spaces/default/models"


def test_stored_models_round_trip_byte_for_byte():
    paths = sorted(MODEL_DIRECTORY.iterdir())
    assert paths
    for path in paths:
        data = path.read_bytes()
        encoded = encode_model_file(decode_model_file(memoryview(data)))
        assert encoded[PREFIX_BYTES:] == data[PREFIX_BYTES:], path.name  # the prefix has the format version


@pytest.mark.parametrize(
    ("create_resource", "expected_id"),
    [
        (
            lambda client, values: client.fit(values, covey.KMeans(2), request_id="retry"),
            "m-7b536a337075eb37fd07bbc6be382d57",
        ),
        (
            lambda client, values: client.start_fit(values, covey.KMeans(2), request_id="retry"),
            "j-7a35f28b5dd8f6c90bc5f61fb481a268",
        ),
    ],
)
def test_request_id_determines_stored_id(local, create_resource, expected_id):
    assert create_resource(local, np.arange(12.0).reshape(6, 2)).id == expected_id


def test_reused_request_id_with_different_content_is_a_new_request(client):
    table = np.random.default_rng(0).random((30_000, 4))
    changed, swapped = table.copy(), table.copy()
    changed[1234, 2] += 1
    swapped[[16, 17]] = table[[17, 16]]
    tables = (table, np.asfortranarray(table), changed, swapped, table.reshape(-1, 2))
    ids = [client.fit(data, covey.KMeans(2), request_id="reused").id for data in tables]
    assert ids[0] == ids[1]
    assert len(set(ids)) == 4
