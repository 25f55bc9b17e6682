"""Synthetic and real embeddings: wide float32 rows whose clusters overlap."""

import numpy as np

from testkit import public_data

_TOPICS_PER_CLUSTER = 4
_TOPIC_DEVIATION = 0.7  # relative to the deviation within a topic


def make_embeddings(row_count, column_count, cluster_count, seed=0):
    """Unit rows around more topics than clusters, with a common offset and variances of 1 / rank."""
    rng = np.random.default_rng(seed)
    deviations = np.arange(1, column_count + 1, dtype=np.float32) ** -0.5
    topics = rng.standard_normal((_TOPICS_PER_CLUSTER * cluster_count, column_count), np.float32)
    values = (_TOPIC_DEVIATION * topics)[rng.integers(len(topics), size=row_count)]
    values += rng.standard_normal(values.shape, np.float32)
    rotation = np.linalg.qr(rng.standard_normal((column_count, column_count), np.float32))[0]
    values = values @ (deviations[:, None] * rotation)
    values += rng.standard_normal(column_count, np.float32) * np.sqrt(np.mean(deviations**2))
    return values / np.linalg.norm(values, axis=1, keepdims=True)


def load_clip_embeddings():
    """The CLIP embeddings of COIL-20's 1,440 images of 20 objects, in a fixed shuffled order."""
    with np.load(public_data.get_path("applied/coil20_clip_embeddings.npz")) as arrays:
        return np.random.default_rng(0).permutation(arrays["data"].astype(np.float32))
