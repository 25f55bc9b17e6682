"""A resource that namespaces share."""

from collections import Counter


class SharedResource:
    """The usage of each namespace, of `limit` units. The caller provides the locking.

    Any namespace may use all that is free. What it holds above its share cannot be taken back, so a
    namespace within its own share may exceed `limit` by that amount, and by at most `overdraft`.
    """

    def __init__(self, limit: int, overdraft: int) -> None:
        self.limit, self.overdraft = limit, overdraft
        self.total = 0
        self.usage: Counter[str] = Counter()  # only the namespaces that hold some

    def get_share(self, namespace: str) -> int:
        """Return `limit` divided among `namespace` and the others that hold some of the resource."""
        return max(self.limit // (len(self.usage) + (namespace not in self.usage)), 1)

    def can_acquire(self, namespace: str, amount: int = 1) -> bool:
        shortfall = self.total + amount - self.limit
        if shortfall <= 0:
            return True
        share = self.get_share(namespace)
        excess = sum(max(used - share, 0) for used in self.usage.values())
        return self.usage[namespace] + amount <= share and shortfall <= min(excess, self.overdraft)

    def add_usage(self, namespace: str, amount: int) -> None:
        """Record that `namespace` acquired `amount` units, or released them if `amount` is negative."""
        self.total += amount
        self.usage[namespace] += amount
        if not self.usage[namespace]:
            del self.usage[namespace]
