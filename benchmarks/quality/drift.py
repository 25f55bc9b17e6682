"""False alarms and detections of drift on the public tables: `python -m benchmarks.quality.drift`.

A random half of each table is fitted, and batches are drawn from the other half.
"""

from collections import defaultdict

import numpy as np
import pandas as pd

import covey
from benchmarks.quality.suites import load_suite

BATCH_SIZES = (1, 50, 1000)  # a batch is at most the whole other half
REPEAT_COUNT, MAX_TRAINING_ROWS = 5, 3000
ALGORITHMS = (covey.KMeans(4), covey.GaussianMixture(3), covey.Hdbscan(), covey.Agglomerative(k=4))
NUMERIC_CHANGES = {
    "100 times larger": lambda cells, _: 100 * cells,
    "shifted by 1 SD": lambda cells, _: cells + cells.std(),
    "shifted by 0.5 SD": lambda cells, _: cells + cells.std() / 2,
    "spread doubled": lambda cells, _: 2 * cells - cells.mean(),
    "20% missing": lambda cells, random: cells.mask(random.random(len(cells)) < 0.2),
}
CATEGORY_CHANGES = {"20% unseen": lambda cells, random: cells.mask(random.random(len(cells)) < 0.2, "unseen")}


def measure_table(client, table, random, outcomes):
    """Append booleans to `outcomes`, by (description, batch size)."""
    table = table.sample(frac=1, random_state=random)
    training, held_out = table[: len(table) // 2][:MAX_TRAINING_ROWS], table[len(table) // 2 :]
    models = [client.fit(training, algorithm, scale="standard", missing="impute") for algorithm in ALGORITHMS]

    def check_drift(model, rows, size):
        return model.predict(rows.sample(min(size, len(rows)), random_state=random), drift=True).drift

    for model in models:
        for size in BATCH_SIZES * REPEAT_COUNT:
            outcomes[f"clean, {model.kind}", size].append(check_drift(model, held_out, size).detected)
    model = models[0]
    numeric = [
        column.name
        for column in model.columns
        if training[column.name].nunique() > 2 and not column.categories
    ]
    categorical = [column.name for column in model.columns if column.categories]
    for names, changes in ((numeric, NUMERIC_CHANGES), (categorical, CATEGORY_CHANGES)):
        for name in random.permutation(names)[:REPEAT_COUNT].tolist():
            for description, change in changes.items():
                changed = held_out.assign(**{name: change(held_out[name], random)})
                for size in BATCH_SIZES[1:]:
                    columns = check_drift(model, changed, size).columns
                    outcomes[description, size].append(name in columns)
                    outcomes["an unchanged column named", size].append(bool(set(columns) - {name}))


if __name__ == "__main__":
    results, generator = defaultdict(list), np.random.default_rng(0)
    tables = [
        pd.DataFrame(table.data).rename(columns=str) for table in load_suite("tables") + load_suite("other")
    ]
    with covey.Client.local() as local:
        for frame in tables:
            measure_table(local, frame, generator, results)
    print(f"{len(tables)} tables; the median has {np.median([len(frame) for frame in tables]):.0f} rows")
    print(pd.Series({key: f"{sum(hits)}/{len(hits)}" for key, hits in results.items()}).unstack().to_string())
