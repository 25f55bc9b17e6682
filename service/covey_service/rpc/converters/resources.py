"""The request fields that models, data sets and jobs share: name, TTL, request id and paging."""

import hashlib
from functools import partial

import numpy as np
import xxhash

from covey.transport.envelope import Envelope
from covey.v1.dataset_pb2 import ListDatasetsRequest, UploadDatasetRequest
from covey.v1.fit_pb2 import FitRequest
from covey.v1.job_pb2 import ListJobsRequest, StartJobRequest
from covey.v1.model_pb2 import ImportModelRequest, ListModelsRequest
from covey.v1.search_pb2 import SearchSubspacesRequest
from covey.v1.versions_pb2 import ListVersionsRequest, RenameClustersRequest
from covey_service.models.resources import PageQuery, PersistenceOptions

StoringRequest = Envelope[
    FitRequest
    | SearchSubspacesRequest
    | ImportModelRequest
    | UploadDatasetRequest
    | StartJobRequest
    | RenameClustersRequest
]

_MIN_PREHASHED_CELLS = 4096  # a smaller array is digested twice, as in the ids that version 0.1.0 stored


def decode_persistence(request: StoringRequest, name: str = "") -> PersistenceOptions:
    message, ttl_ns = request.message, None
    if not isinstance(message, RenameClustersRequest) and message.HasField("ttl"):
        ttl_ns = message.ttl.seconds * 10**9 + message.ttl.nanos
    return PersistenceOptions(name, ttl_ns, partial(_compute_retry_key, request))


def _compute_retry_key(request: StoringRequest) -> bytes:
    """Digest the request's contents too, so that another request with the same id is not a retry.

    Stored ids derive from this digest, so replicas deduplicate a retry only if they compute it alike.
    """
    if not request.message.request_id:
        return b""
    digest = hashlib.sha256(request.message.SerializeToString(deterministic=True))
    for _, values in sorted(request.arrays.items()):
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        digest.update(f"{values.dtype}{values.shape}".encode())
        # XXH3 runs at memory speed, whereas SHA-256 of a large table takes as long as some fits.
        is_small = values.size < _MIN_PREHASHED_CELLS
        digest.update(2 * data.tobytes() if is_small else xxhash.xxh3_128_digest(data.data))
    return digest.digest()


def decode_page_request(
    request: Envelope[ListModelsRequest | ListDatasetsRequest | ListJobsRequest | ListVersionsRequest],
) -> PageQuery:
    return PageQuery(request.message.page_size, request.message.page_token)
