"""The rows that match a rule, from its printed text."""

import numpy as np


def match_rule(rule, table):
    """Return a mask of the rows of the data frame `table`, which has the model's columns in order."""
    is_match = np.ones(len(table), bool)
    for condition in rule.conditions:
        cells = table.iloc[:, condition.column]
        is_match &= cells.notna().to_numpy()
        text = str(condition).replace(condition.name, "cell", 1).replace(" = ", " == ")
        if not text.endswith("is not missing"):
            expression = text.replace("is true", "== 1").replace("is false", "== 0")
            cells = cells.astype(object)
            if not condition.categories:
                cells = cells.replace({"Yes": 1, "No": 0}).astype(float)
            is_match &= cells.to_frame("cell").eval(expression, engine="python").to_numpy(bool)
    return is_match
