"""The structured fields of errors, in local mode and over gRPC."""

import pickle

import pytest

import covey
from testkit.samples import make_three_blobs


def test_error_names_its_parameter(client):
    with pytest.raises(covey.InvalidArgument) as raised:
        client.fit(make_three_blobs()[0], covey.KMeans(3, max_iterations=0))
    error = raised.value
    assert (error.reason, error.parameter, error.row, error.column) == (
        "INVALID_ARGUMENT",
        "max_iterations",
        None,
        None,
    )


def test_error_locates_a_missing_cell(client):
    with pytest.raises(covey.InvalidArgument) as raised:
        client.fit({"x": [1, 2, 3], "y": [None, 2, 3]}, covey.KMeans(2))
    error = raised.value
    assert (error.reason, error.parameter, error.row, error.column) == (
        covey.Reason.MISSING_VALUE,
        "missing",
        0,
        "y",
    )


def test_failed_job_keeps_its_error_fields(client):
    job = client.start_fit({"x": [1, 2, 3], "y": [1, None, 3]}, covey.KMeans(2))
    with pytest.raises(covey.InvalidArgument) as raised:
        client.job_result(job)
    assert (raised.value.reason, raised.value.row, raised.value.column) == ("MISSING_VALUE", 1, "y")


def test_error_fields_survive_pickling():
    error = pickle.loads(pickle.dumps(covey.InvalidArgument("text", parameter="k", row=3)))
    assert (str(error), error.parameter, error.row) == ("text", "k", 3)
