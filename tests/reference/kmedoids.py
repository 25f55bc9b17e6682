"""FasterPAM's swaps, with every cost recomputed from a full distance matrix."""

import itertools


def compute_cost(distances, medoids):
    return distances[medoids].min(0).sum()


def find_best_swap(distances, medoids, candidate):
    swaps = ([*medoids[:slot], candidate, *medoids[slot + 1 :]] for slot in range(len(medoids)))
    return min(swaps, key=lambda swapped: compute_cost(distances, swapped))


def run_fasterpam(distances, medoids):
    medoids, steps_since_swap = list(medoids), 0
    for candidate in itertools.cycle(range(len(distances))):
        swapped = find_best_swap(distances, medoids, candidate)
        steps_since_swap += 1
        if compute_cost(distances, swapped) < (1 - 1e-12) * compute_cost(distances, medoids):
            medoids, steps_since_swap = swapped, 0
        if steps_since_swap == len(distances):
            return medoids
