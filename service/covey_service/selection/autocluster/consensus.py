"""Scores partitions of the same rows by their agreement with each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.special import entr

from covey_service.runtime.arrays import Bools, Floats, Ints


def compute_agreements(labelings: Sequence[Ints]) -> Floats:
    """Return the adjusted Rand index of each pair of `labelings`, whose labels count from 0."""
    count, row_count = len(labelings), len(labelings[0])
    cluster_counts = np.max(labelings, axis=1) + 1
    columns = (np.transpose(labelings) + (cluster_counts.cumsum() - cluster_counts)).ravel()
    memberships = csr_array((np.ones(columns.size), columns, np.arange(row_count + 1) * count))
    cells = (memberships.T @ memberships).tocoo()  # every contingency table at once
    owners = np.repeat(np.arange(count), cluster_counts)
    pair_counts = np.bincount(
        owners[cells.row] * count + owners[cells.col], cells.data * (cells.data - 1), count**2
    )
    shared = pair_counts.reshape(count, count) / max(row_count * (row_count - 1), 1)
    own = shared.diagonal()
    expected = np.outer(own, own)
    ranges = (own[:, None] + own) / 2 - expected
    return np.asarray(np.divide(shared - expected, ranges, out=np.ones_like(shared), where=ranges > 0))


@dataclass(frozen=True)
class PartitionEnsemble:
    """Candidate partitions of the same rows. Each array has an entry for each candidate."""

    agreements: Floats  # (count, count)
    ks: Ints
    balances: Floats  # the entropy of the cluster sizes, as a fraction of that of equal sizes
    is_voter: Bools

    @classmethod
    def from_labelings(
        cls, labelings: Sequence[Ints], ks: Sequence[int], is_voter: Sequence[bool]
    ) -> "PartitionEnsemble":
        entropies = [entr(np.bincount(labels) / len(labels)).sum() for labels in labelings]
        balances = entropies / np.log(np.maximum(ks, 2))
        return cls(compute_agreements(labelings), np.array(ks), balances, np.array(is_voter))

    @cached_property
    def supports(self) -> Floats:
        """The mean agreement with the other voters of the same k."""
        is_peer = (self.ks[:, None] == self.ks) & self.is_voter & ~np.eye(len(self.ks), dtype=np.bool_)
        return np.asarray((self.agreements * is_peer).sum(axis=1) / np.maximum(is_peer.sum(axis=1), 1))


@dataclass(frozen=True)
class ConsensusRule:
    """The fitted constants. `python -m benchmarks.quality.consensus` cross-validates them."""

    support_power: float = 2.0
    balance_power: float = 2.0  # methods agree easily on a partition that only trims off small groups
    own_balance_power: float = 0.5  # on a candidate's own score
    k_power: float = 0.75  # with more, fewer clusters are preferred
    min_refinement: float = 2.5  # with a given k, the voters have at least this many times more clusters

    def score_candidates(self, ensemble: PartitionEnsemble, k: int | None) -> Floats:
        """Return each candidate's weighted mean agreement with the voters, discounted if it is unbalanced."""
        ks, weights = ensemble.ks, ensemble.is_voter * ensemble.balances.clip(1e-3) ** self.balance_power
        # A partition is plausible to the degree that other methods and scalings find it too.
        weights *= ensemble.supports.clip(1e-3) ** self.support_power
        if k is None:
            weights /= ks**self.k_power
        else:  # finer partitions rarely cross a true boundary, whereas those of k clusters share their errors
            weights *= ks >= min(self.min_refinement * k, ks[ensemble.is_voter].max())
        return np.asarray(
            ensemble.agreements @ weights / weights.sum() * ensemble.balances**self.own_balance_power
        )


NUMERIC_RULE = ConsensusRule()
# Any category splits its own rows off cleanly, so there an unbalanced partition says less.
DISCRETE_RULE = ConsensusRule(own_balance_power=1.5)
