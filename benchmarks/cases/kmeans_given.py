"""k-means from given centers: on blobs, on embeddings, and on shapes drawn from a fresh seed.

Set BENCHMARK_SEED to repeat the `kmeans-random` rows of a run; their names contain the seed.
"""

import os
import secrets
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.case import Case, Workload
from benchmarks.cases.kmeans import ESTIMATORS, compute_inertia
from testkit.embeddings import load_clip_embeddings, make_embeddings
from testkit.generators import DTYPES, make_blobs, make_labelled_blobs

_BLOB_ITERATIONS, _EMBEDDING_ITERATIONS = 100, 25
_MIN_SUPERKMEANS_COLUMNS = 128  # it is designed for embeddings
_RANDOM_CASE_COUNT = 3
_MAX_RANDOM_PRODUCTS = 3e9  # rows x columns x k


class Job(NamedTuple):
    """From the first k rows, until no label changes or for `max_iterations`."""

    k: int
    max_iterations: int
    metric: str = "euclidean"
    # A peer's float32 rounding relabels a few rows, and the difference grows with each iteration.
    float32_agreement: float = 0.97


class PeerAnswer(NamedTuple):
    labels: np.ndarray
    is_same_iteration: bool  # false for other initial centers or another update rule


def _prepare_rows(job, data):
    return data / np.linalg.norm(data, axis=1, keepdims=True) if job.metric == "cosine" else data


def _run_covey(job, client, data):
    import covey

    options = {"max_iterations": job.max_iterations, "tolerance": 0.0, "metric": job.metric}
    return client.fit(data, covey.KMeans(job.k, init=data[: job.k], **options)).labels


def _run_estimator(create_estimator, job, data, **options):
    """These have no spherical k-means, so for cosine they run Euclidean k-means on unit rows."""
    rows = _prepare_rows(job, data)
    options |= {"init": rows[: job.k], "n_init": 1, "max_iter": job.max_iterations, "tol": 0.0}
    return PeerAnswer(create_estimator(job.k, **options).fit(rows).labels_, job.metric == "euclidean")


def _run_faiss(job, data):
    import faiss

    rows, options = (
        _prepare_rows(job, data),
        {"min_points_per_centroid": 1, "max_points_per_centroid": len(data)},
    )
    model = faiss.Kmeans(
        data.shape[1], job.k, niter=job.max_iterations, spherical=job.metric == "cosine", **options
    )
    model.train(rows, init_centroids=rows[: job.k])
    return PeerAnswer(model.assign(rows)[1], True)


def _run_superkmeans(job, data):
    """It takes no initial centers, and draws its own from the rows."""
    from superkmeans import SuperKMeans

    rows = _prepare_rows(job, data)
    model = SuperKMeans(
        job.k,
        data.shape[1],
        hierarchical=False,
        iters=job.max_iterations,
        sampling_fraction=1.0,
        max_points_per_cluster=len(data),
        tol=1e-12,  # at 0 it iterates on after convergence
        angular=job.metric == "cosine",
    )
    return PeerAnswer(model.assign_training_points(rows, model.train(rows)), False)


def _check_labels(job, data, labels, peer):
    rows, is_exact = _prepare_rows(job, data), data.dtype == np.float64 and peer.is_same_iteration
    if peer.is_same_iteration:
        agreement = np.mean(labels == peer.labels)
        assert agreement >= (0.9999 if is_exact else job.float32_agreement), agreement
    # In many columns even random labels have nearly the optimal inertia, so compare the explained part.
    total_inertia = compute_inertia(rows, np.zeros(len(rows), int))
    explained, peer_explained = (
        total_inertia - compute_inertia(rows, side) for side in (labels, peer.labels)
    )
    tolerance = 1e-6 if is_exact else 0.01 if peer.is_same_iteration else 0.1
    assert explained >= (1 - tolerance) * peer_explained > 0, (explained, peer_explained)


def create_workload(job, column_count, dtype=np.float32):
    peers = {
        "scikit-learn, Lloyd": partial(_run_estimator, ESTIMATORS["scikit-learn"], job),
        "scikit-learn, Elkan": partial(_run_estimator, ESTIMATORS["scikit-learn"], job, algorithm="elkan"),
        "intelex": partial(_run_estimator, ESTIMATORS["scikit-learn-intelex"], job),
    }
    if dtype == np.float32:  # the only type that these two take
        peers["faiss"] = partial(_run_faiss, job)
        if column_count >= _MIN_SUPERKMEANS_COLUMNS:
            peers["SuperKMeans"] = partial(_run_superkmeans, job)
    return Workload(partial(_run_covey, job), peers, partial(_check_labels, job))


def _make_isotropic_blobs(shape, dtype, seed=0):
    """Blobs that overlap so much that Lloyd's algorithm takes tens of iterations."""
    return make_labelled_blobs(*shape, dtype, seed, separation=0.7)[0]


def _iter_blob_cases():
    sizes = {"1M-3": (1_000_000, 3, 50), "200k-32": (200_000, 32, 64), "50k-384": (50_000, 384, 256)}
    for dtype_name, dtype in DTYPES.items():
        for (size, shape), target in zip(sizes.items(), (4, 3, 2)):
            workload = create_workload(Job(shape[2], _BLOB_ITERATIONS), shape[1], dtype)
            yield Case(
                f"kmeans-given/{size}/{dtype_name}", workload, partial(make_blobs, *shape, dtype), target
            )
        workload = create_workload(Job(256, _BLOB_ITERATIONS, float32_agreement=0.8), 384, dtype)
        data = partial(_make_isotropic_blobs, sizes["50k-384"], dtype)
        yield Case(f"kmeans-given/50k-384-slow/{dtype_name}", workload, data, 2)


def _iter_embedding_cases():
    shapes = (40_000, 768, 64), (25_000, 1536, 20), (60_000, 200, 150), (60_000, 512, 1500)
    for metric, prefix in (("euclidean", "kmeans-embeddings"), ("cosine", "kmeans-cosine")):
        for (row_count, column_count, k), target in zip(shapes, (2, 2, 2, 3)):
            workload = create_workload(
                Job(k, _EMBEDDING_ITERATIONS, metric, float32_agreement=0.8), column_count
            )
            data = partial(make_embeddings, row_count, column_count, k)
            yield Case(f"{prefix}/{row_count // 1000}k-{column_count}-k{k}", workload, data, target)
        workload = create_workload(Job(20, _EMBEDDING_ITERATIONS, metric), 512)
        yield Case(f"{prefix}/coil20-clip", workload, load_clip_embeddings, 2)


def _iter_random_cases(seed):
    """Log-uniform shapes, alternately embeddings and isotropic blobs."""
    rng = np.random.default_rng(seed)
    for index in range(_RANDOM_CASE_COUNT):
        shape = (np.inf,)
        while np.prod(shape) > _MAX_RANDOM_PRODUCTS:
            shape = (
                np.exp(rng.uniform(np.log([20_000, 16, 8]), np.log([100_000, 1024, 500])))
                .astype(int)
                .tolist()
            )
        row_count, column_count, k = shape
        data = (
            partial(_make_isotropic_blobs, shape, np.float32)
            if index % 2
            else partial(make_embeddings, *shape)
        )
        workload = create_workload(Job(k, _EMBEDDING_ITERATIONS, float32_agreement=0.5), column_count)
        name = f"kmeans-random/{index}/seed-{seed}/{row_count}-{column_count}-k{k}"
        yield Case(name, workload, partial(data, seed=seed + index), 2)


_SEED = int(os.environ.get("BENCHMARK_SEED") or secrets.randbelow(10**6))
CASES = [*_iter_blob_cases(), *_iter_embedding_cases(), *_iter_random_cases(_SEED)]
