"""The engine registrations agree with the contract."""

import dataclasses

import pytest

from covey.v1.algorithm_pb2 import Algorithm
from covey.v1.search_pb2 import SubspaceMethod
from covey_service.engines.base import ClusteringEngine
from covey_service.engines.subspace.base import SubspaceEngine
from covey_service.models.engine_factory import ENGINES, load_engine_class
from covey_service.models.provenance import AUTO_CLUSTER

FIELDS = {**Algorithm.DESCRIPTOR.fields_by_name, **SubspaceMethod.DESCRIPTOR.fields_by_name}


@pytest.mark.parametrize("kind", sorted({*FIELDS, *ENGINES} - {AUTO_CLUSTER}))
def test_engine_has_parameters_of_its_message(kind):
    engine_class = load_engine_class(kind)
    is_clustering = kind in Algorithm.DESCRIPTOR.fields_by_name
    assert issubclass(engine_class, ClusteringEngine if is_clustering else SubspaceEngine)
    parameters = {field.name for field in dataclasses.fields(engine_class)}
    # `center_columns` only names the columns of `centers`, and is resolved before the engine runs.
    assert parameters == set(FIELDS[kind].message_type.fields_by_name) - {"center_columns"}
