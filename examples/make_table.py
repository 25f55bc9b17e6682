"""Writes a made-up table of customers, in which four groups each agree on just a few of 24 columns.

Usage: python examples/make_table.py example.csv
"""

import csv
import sys
from pathlib import Path

import numpy as np

ROWS = 2000
RANGES = {
    "age": (18, 80),
    "income_k": (15, 160),
    "tenure_months": (0, 120),
    "visits_a_month": (0, 30),
    "basket_value": (5, 200),
    "basket_items": (1, 40),
    "discount_pct": (0, 60),
    "returns_pct": (0, 40),
    "night_orders_pct": (0, 100),
    "weekend_orders_pct": (0, 100),
    "mobile_pct": (0, 100),
    "session_minutes": (1, 45),
    "pages_a_visit": (1, 50),
    "emails_opened_pct": (0, 100),
    "support_minutes": (0, 90),
    "days_since_order": (0, 365),
    "delivery_km": (1, 80),
    "delivery_days": (1, 10),
    "review_score": (1, 5),
    "organic_pct": (0, 100),
    "own_brand_pct": (0, 100),
    "gift_pct": (0, 50),
    "loyalty_points": (0, 5000),
    "wishlist_value": (0, 900),
}
# Each group's rows, and its typical value in the columns that define it.
GROUPS = {
    "bargain hunters": (320, {"discount_pct": 48, "emails_opened_pct": 85, "own_brand_pct": 78}),
    "night owls": (260, {"age": 26, "night_orders_pct": 82, "mobile_pct": 88, "session_minutes": 34}),
    "big families": (220, {"basket_value": 165, "basket_items": 33, "weekend_orders_pct": 75}),
    "about to leave": (160, {"support_minutes": 70, "days_since_order": 290, "review_score": 1.6}),
}
SPREAD = 0.025  # a group's standard deviation, as a fraction of the column's range


def main(path: Path) -> None:
    random = np.random.default_rng(0)
    table = {name: random.uniform(low, high, ROWS) for name, (low, high) in RANGES.items()}
    planted = np.full(ROWS, "other", object)
    unassigned_rows = random.permutation(ROWS)
    for group, (size, typical) in GROUPS.items():
        rows, unassigned_rows = unassigned_rows[:size], unassigned_rows[size:]
        planted[rows] = group
        for name, value in typical.items():
            low, high = RANGES[name]
            table[name][rows] = random.normal(value, SPREAD * (high - low), size)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["customer_id", *table, "planted"])
        writer.writerows(
            zip(range(1001, 1001 + ROWS), *(column.round(2) for column in table.values()), planted)
        )
    print(f"Wrote {path}: {ROWS:,} customers, {len(RANGES)} numeric columns, {len(GROUPS)} hidden groups.\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
