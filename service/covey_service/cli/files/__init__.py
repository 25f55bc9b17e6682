"""Reads input files as tables, and writes them back with added columns."""

from covey_service.cli.files.formats import read
from covey_service.cli.files.input_table import InputTable

__all__ = ["InputTable", "read"]
