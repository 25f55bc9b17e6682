"""Renders a report as an HTML page."""

import os
from pathlib import Path

import jinja2

from covey.errors import InvalidArgument
from covey.report.charts import Report, get_cluster_color, truncate_text
from covey.results.display import format_value, is_numeric_column
from covey.version import __version__


def write_report(report: Report, path: str | os.PathLike[str]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "get_cluster_color": get_cluster_color,
        "truncate_text": truncate_text,
        "format_value": format_value,
    }
    environment.tests["numeric_column"] = is_numeric_column
    html = environment.get_template("page.html").render(report=report, version=__version__)
    try:
        Path(path).write_text(html, encoding="utf-8")
    except OSError as error:
        raise InvalidArgument(f"cannot write {path}: {error.strerror}", parameter="path") from None
