"""Seeded tables in two or three columns with known clusters. Label -1 is noise."""

import numpy as np


def _stack_clusters(clusters):
    return np.vstack(clusters), np.repeat(np.arange(len(clusters)), [len(rows) for rows in clusters])


def _draw_centers(rng, count, column_count, min_distance):
    """Draw `count` points at least `min_distance` apart, in a box that grows until they fit."""
    centers, width = [np.zeros(column_count)], min_distance
    while len(centers) < count:
        center, width = rng.uniform(0, width, column_count), width * 1.002
        if np.linalg.norm(np.array(centers) - center, axis=1).min() >= min_distance:
            centers.append(center)
    return np.array(centers)


def _draw_rotation(rng, column_count):
    return np.linalg.qr(rng.normal(size=(column_count, column_count)))[0]


def _draw_arc(rng, row_count, radius, noise, angle_range=(0, 2 * np.pi)):
    angles = rng.uniform(*angle_range, row_count)
    return radius * np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, noise, (row_count, 2))


def draw_gaussians(rng, cluster_count, min_distance, column_count=2, variation=0.0):
    """Draw Gaussians of deviation 1. `variation` is the deviation of the log of their sizes and axes."""
    size = rng.integers(40, 200)
    return _stack_clusters(
        [
            center
            + rng.normal(size=(int(size * rng.lognormal(0, variation)) + 10, column_count))
            * rng.lognormal(0, variation, column_count)
            @ _draw_rotation(rng, column_count)
            for center in _draw_centers(rng, cluster_count, column_count, min_distance)
        ]
    )


def draw_rings(rng):
    size, noise = rng.integers(200, 700), rng.uniform(0.02, 0.1)
    return _stack_clusters([_draw_arc(rng, size, radius + 1, noise) for radius in range(rng.integers(2, 5))])


def draw_moons(rng):
    size, noise = rng.integers(150, 600), rng.uniform(0.05, 0.13)
    upper, lower = (_draw_arc(rng, size, 1, noise, (0, np.pi)) for _ in range(2))
    return _stack_clusters([upper, [1, 0.5] - lower])


def draw_spirals(rng):
    arm_count, size, arms = rng.integers(2, 4), rng.integers(100, 500), []
    for arm in range(arm_count):
        radii = np.linspace(2, 10, size) if size < 250 else rng.uniform(2, 10, size)
        angles = radii + 2 * np.pi * arm / arm_count
        arms.append(radii[:, None] * np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, 0.08, (size, 2)))
    return _stack_clusters(arms)


def draw_stripes(rng):
    size, gap, length = rng.integers(300, 800), rng.uniform(0.4, 0.9), rng.uniform(3, 12)
    return _stack_clusters(
        [rng.random((size, 2)) * [length, 1] + [0, index * (1 + gap)] for index in range(rng.integers(2, 6))]
    )


def draw_discs(rng):
    """Draw uniform discs of different sizes, some of which nearly touch."""
    discs = []
    for center in _draw_centers(rng, rng.integers(2, 8), 2, 2.0):
        radius = rng.uniform(0.5, 1.0)
        size = int(250 * radius**2)
        discs.append(center + _draw_arc(rng, size, radius, 0) * np.sqrt(rng.random((size, 1))))
    return _stack_clusters(discs)


def draw_assorted(rng):
    """Draw arcs, bars and Gaussians of different sizes."""
    clusters = []
    for center in _draw_centers(rng, rng.integers(3, 9), 2, 2.3):
        size = rng.integers(80, 500)
        choices = (
            _draw_arc(rng, size, 1, 0.06, (0, rng.uniform(3, 6))),
            rng.uniform(-1, 1, (size, 2)) * [1.1, 0.3],
            rng.normal(size=(size, 2)) * rng.uniform(0.1, 0.45, 2),
        )
        clusters.append(center + choices[rng.integers(3)] @ _draw_rotation(rng, 2))
    return _stack_clusters(clusters)


def draw_crossing_gaussians(rng):
    """Draw elongated Gaussians that overlap at their ends or cross."""
    size, centers = rng.integers(150, 600), _draw_centers(rng, rng.integers(2, 5), 2, 3.0)
    axes = [rng.uniform(1.5, 3), rng.uniform(0.3, 0.8)]
    return _stack_clusters(
        [center + rng.normal(size=(size, 2)) * axes @ _draw_rotation(rng, 2) for center in centers]
    )


def draw_diamonds(rng):
    """Draw a row of uniform squares whose corners overlap."""
    size, step = rng.integers(100, 500), rng.uniform(1.7, 2.0)
    return _stack_clusters(
        [rng.random((size, 2)) @ [[1, 1], [1, -1]] + [index * step, 0] for index in range(rng.integers(2, 5))]
    )


def draw_enclosed_gaussians(rng):
    """Draw two Gaussians whose tails reach the arc around them."""
    size, deviation = rng.integers(100, 400), rng.uniform(0.17, 0.25)
    gaussians = [rng.normal([offset, 0], deviation, (size, 2)) for offset in (-0.45, 0.45)]
    return _stack_clusters([_draw_arc(rng, size, 1.2, 0.05, (-0.8, 4)), *gaussians])


def add_noise(rng, values, labels, fraction=0.1):
    """Append `fraction` times as many rows, uniform in the bounding box of `values`."""
    noise = rng.uniform(values.min(0), values.max(0), (int(fraction * len(values)), values.shape[1]))
    return np.vstack([values, noise]), np.append(labels, np.full(len(noise), -1))


SHAPES = {
    "few Gaussians": lambda rng: draw_gaussians(
        rng, rng.integers(2, 6), rng.uniform(3.5, 6), rng.integers(2, 4)
    ),
    "many Gaussians": lambda rng: draw_gaussians(rng, rng.integers(12, 36), rng.uniform(3.2, 5.5), 2, 0.1),
    "unequal Gaussians": lambda rng: draw_gaussians(rng, rng.integers(2, 8), rng.uniform(5, 8), 2, 0.5),
    "overlapping Gaussians": lambda rng: draw_gaussians(
        rng, rng.integers(3, 18), rng.uniform(2.6, 3.6), 2, 0.2
    ),
    "crossing Gaussians": draw_crossing_gaussians,
    "enclosed Gaussians": draw_enclosed_gaussians,
    "diamonds": draw_diamonds,
    "rings": draw_rings,
    "moons": draw_moons,
    "spirals": draw_spirals,
    "stripes": draw_stripes,
    "discs": draw_discs,
    "assorted": draw_assorted,
    "assorted with noise": lambda rng: add_noise(rng, *draw_assorted(rng)),
}
