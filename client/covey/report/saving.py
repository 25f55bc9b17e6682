"""`save_report` of each kind of result. The figures and Jinja are imported only when a report is written."""

from covey.report.protocols import ReportClient
from covey.results.model import Model
from covey.results.protocols import Data, FilePath
from covey.results.search import SearchResult
from covey.results.sweep import Sweep


def save_result_report(
    client: ReportClient,
    result: Model | SearchResult,
    path: FilePath,
    data: Data | None,
) -> None:
    """Write the report of `result`, with plots of `data`, or else of its plot sample."""
    from covey.report import models, page, rows, searches

    if isinstance(result, Model):
        report = models.build_model_report(client, result, rows.load_model_rows(client, result, data))
    else:
        report = searches.build_search_report(client, result, rows.load_search_rows(result, data))
    page.write_report(report, path)


def save_sweep_report(sweep: Sweep, path: FilePath) -> None:
    """Write the report of `sweep`. A pickled sweep refers to this function by its module and name."""
    from covey.report import page, sweeps

    page.write_report(sweeps.build_sweep_report(sweep), path)
