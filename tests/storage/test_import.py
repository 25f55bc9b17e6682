"""Export and import. An imported file is untrusted input, so no content may crash the server."""

import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest

import covey
from covey.v1.stored_pb2 import StoredModel
from covey_service.storage import file_format
from testkit.samples import make_three_blobs
from tests.storage.make_fixtures import MODEL_SPECS, collect_outputs, fit_model

SEARCH_NAMES = [name for name, spec in MODEL_SPECS.items() if isinstance(spec[1], covey.SubspaceMethod)]


@pytest.fixture(scope="module")
def remote(server):
    with server.create_client(retries=0) as client:
        yield client


@pytest.fixture
def model_bytes(local):
    return local.export_model(local.fit(make_three_blobs()[0], covey.KMeans(3)))


def decode_model(model_bytes):
    return file_format.decode_file(memoryview(model_bytes), StoredModel)


def rewrite_header(model_bytes, version=file_format.VERSION, header=None):
    """Replace the version or the header, and recompute the checksum as docs/store.md specifies."""
    magic, _, length, checksum = struct.unpack_from("<6sHII", model_bytes)
    header = model_bytes[20 : 20 + length] if header is None else header
    preamble = struct.pack("<6sHII", magic, version, len(header), checksum)
    return preamble + struct.pack("<I", zlib.crc32(preamble + header)) + header + model_bytes[20 + length :]


@pytest.mark.parametrize("model_name", MODEL_SPECS)
def test_export_import_round_trip_preserves_outputs(local, remote, model_name):
    model, data = fit_model(local, model_name, ttl=600)
    imported = remote.import_model(local.export_model(model), name=f"imported {model_name}")
    assert (imported.id != model.id, imported.info.expires) == (True, None)
    np.testing.assert_equal(
        collect_outputs(remote, imported.name, data), collect_outputs(local, model_name, data)
    )


def test_every_truncation_and_bit_flip_is_rejected(local, model_bytes):
    for offset in range(len(model_bytes)):
        for damaged in (
            model_bytes[:offset],
            model_bytes[:offset] + bytes([model_bytes[offset] ^ 0x10]) + model_bytes[offset + 1 :],
        ):
            with pytest.raises(covey.InvalidArgument, match="not an exported model"):
                local.import_model(damaged)


def test_newer_format_version_is_distinguished_from_corruption(local, model_bytes):
    assert rewrite_header(model_bytes) == model_bytes
    with pytest.raises(covey.FailedPrecondition, match="version 3"):
        local.import_model(rewrite_header(model_bytes, version=3))


@pytest.mark.parametrize(
    "mutate_header",
    [
        lambda header: header.Clear(),
        lambda header: header.model.ClearField("algorithm"),
        lambda header: header.method.auto.SetInParent(),
        lambda header: header.model.columns.add(name="one"),
        lambda header: setattr(header.model.info, "kind", "cobweb"),
        lambda header: setattr(header.model.info, "clusters", 2),
        lambda header: setattr(header.model.info, "rows", -1),
        lambda header: setattr(header.model, "scale", 99),
        lambda header: setattr(header.model.centers, "slot", header.model.labels.slot),
        lambda header: setattr(header.model.centers, "type", 99),
        lambda header: header.model.centers.shape.append(2**32 - 1),
    ],
)
def test_inconsistent_header_is_rejected(local, model_bytes, mutate_header):
    header = decode_model(model_bytes).message
    mutate_header(header)
    with pytest.raises((covey.InvalidArgument, covey.FailedPrecondition)):
        local.import_model(rewrite_header(model_bytes, header=header.SerializeToString()))


@pytest.mark.parametrize("model_name", MODEL_SPECS)
def test_width_that_differs_from_engine_state_is_rejected(local, remote, model_name):
    """Every field except the engine's state is consistent with the wrong width."""
    model_bytes = local.export_model(fit_model(local, model_name)[0])
    for width in (1,) if model_name in SEARCH_NAMES else (1, 5000):
        envelope = decode_model(model_bytes)
        header = envelope.message
        header.model.ClearField("columns")
        header.ClearField("encoding")
        envelope.attach_arrays(header.encoding, {"width": np.array(width), "searched": np.arange(width)})
        for name in () if model_name in SEARCH_NAMES else ("counts", "means", "variances", "log_sums"):
            envelope.attach_array(header.moments[name], np.ones((*header.moments[name].shape[:-1], width)))
        with pytest.raises(covey.InvalidArgument):
            remote.import_model(file_format.encode_file(envelope))


@pytest.mark.parametrize("model_name", SEARCH_NAMES)
def test_searched_columns_that_differ_from_engine_state_are_rejected(local, remote, model_name):
    envelope = decode_model(local.export_model(fit_model(local, model_name)[0]))
    for searched in ([], [0], [0, 1, 2, 4], [-1, 1, 2, 3], [0, 0, 0, 0]):
        envelope.attach_array(envelope.message.encoding["searched"], np.array(searched, np.int64))
        with pytest.raises(covey.InvalidArgument):
            remote.import_model(file_format.encode_file(envelope))


def iter_corruptions(array):
    yield array[None]
    yield array.astype(np.int64 if array.dtype.kind == "f" else np.float64, casting="unsafe")
    for value in (np.nan, np.inf, -1e300, 0) if array.dtype.kind == "f" else (-1, 0, 10**6, 2**62):
        yield np.full(array.shape, value)
    for axis in range(array.ndim):
        yield from (
            array.take([], axis),
            array.take(range(array.shape[axis] - 1), axis),
            array.repeat(2, axis),
        )


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize("model_name", MODEL_SPECS)
def test_corrupted_array_is_rejected_or_safe_to_use(local, remote, model_name):
    model, data = fit_model(local, model_name)
    envelope, rejected_count = decode_model(local.export_model(model)), 0
    header = envelope.message
    for slot in (array.slot for array in (*header.state.values(), *header.encoding.values())):
        original = envelope.arrays[slot]
        for envelope.arrays[slot] in iter_corruptions(original):
            try:
                imported = remote.import_model(file_format.encode_file(envelope))
            except (covey.InvalidArgument, covey.ResourceExhausted):
                rejected_count += 1
                continue
            with suppress(covey.InvalidArgument):
                collect_outputs(remote, imported.id, data[:20])
                if model_name == "cobweb":
                    imported.update(data[:20], store=False)
            remote.delete_model(imported)
        envelope.arrays[slot] = original
    assert rejected_count > 10
    assert remote.import_model(file_format.encode_file(envelope)).kind == model.kind
