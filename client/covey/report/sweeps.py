"""The report of a sweep, with the curves that choose k."""

import math

from covey.report.charts import Axis, Chart, Report, Section, get_cluster_color
from covey.results.display import Summary
from covey.results.sweep import Sweep

NO_STRUCTURE_WARNING = "No clear structure: similar data with no clusters in it splits just as well."
_SCORE_CURVES = {  # by score: the title, the criterion that uses it, and the caption
    "silhouette": ("Silhouette by k", "silhouette", "Higher is better."),
    "inertia": ("Elbow", "elbow", "Look for the k at which the inertia stops falling fast."),
    "bic": ("BIC by k", "bic", "Lower is better."),
}


def build_sweep_report(sweep: Sweep) -> Report:
    table = Section("Scores", table=build_trial_table(sweep), is_wide=True)
    warning = NO_STRUCTURE_WARNING if sweep.has_structure is False else ""
    return Report("Sweep", sweep.heading(), warning, [table, *create_sweep_figures(sweep)])


def build_trial_table(sweep: Sweep) -> Summary:
    table = dict(sweep.summary())
    if table["clusters"] == table["k"]:
        del table["clusters"]
    if sweep.choices:
        table["chosen by"] = [
            ", ".join(sorted(name for name, k in sweep.choices.items() if k == trial.k))
            for trial in sweep.trials
        ]
    return table


def create_sweep_figures(sweep: Sweep) -> list[Section]:
    """Return a curve over k for each criterion's score that is finite at two or more values of k."""
    figures: list[Section] = []
    if len({trial.k for trial in sweep.trials}) < len(sweep.trials):  # they differ in more than k
        return figures
    for score, (title, criterion, caption) in _SCORE_CURVES.items():
        points = {
            k: scores[score]
            for k, scores in sweep.scores.items()
            if math.isfinite(scores.get(score, math.nan))
        }
        if len(points) < 2:
            continue
        ks, values = [*points], [*points.values()]
        chart = Chart(
            Axis.from_values("k", ks, integer_ticks=True), Axis.from_values(score, values), height=260
        )
        chart.add_polyline("line", ks, values, get_cluster_color(0))
        chart.add_points(ks, values, get_cluster_color(0), 6)
        best_k = sweep.choices.get(criterion)
        if criterion == "elbow" and best_k == ks[0]:
            caption += " There is no clear bend."
        elif best_k in points:
            chart.add_label(best_k, points[best_k], str(best_k), get_cluster_color(1))
            caption += f" It picks {best_k}."
        figures.append(Section(title, caption, chart))
    return figures
