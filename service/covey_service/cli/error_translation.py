"""Turns the fields of an SDK error into the input file's line number and the command's flag."""

from collections.abc import Callable, Collection

from covey.errors import CoveyError, Reason
from covey_service.cli.options import format_flag

RowLocator = Callable[[int], str]  # from a row index to its location in the file, such as "line 5"

FIT_MISSING_ADVICE = "add --missing impute or --missing skip"
PREDICT_MISSING_ADVICE = "add --missing skip, or fit with --missing impute"
_OPTION_BY_PARAMETER = {"outlier_scores": "outliers", "sample_weight": "weight"}  # where the names differ


def format_error(
    error: CoveyError,
    option_names: Collection[str],
    locate_row: RowLocator | None = None,
    missing_advice: str = FIT_MISSING_ADVICE,
) -> str:
    """Return the message to print for `error`, without parsing the SDK's message.

    `error.parameter` gives a flag only if it is among the running command's `option_names`: it may also name
    a server setting. `missing_advice` is the remedy for a missing value.
    """
    location = locate_row(error.row) if locate_row and error.row is not None else None
    if error.reason == Reason.MISSING_VALUE and error.parameter == "missing" and location and error.column:
        return f"{location}, column {error.column!r} has no value: {missing_advice}"
    hints = [f"at {location} of the input"] if location else []
    if error.parameter:
        option_name = _OPTION_BY_PARAMETER.get(error.parameter, error.parameter)
        if option_name in option_names:
            hints.append(f"see {format_flag(option_name)}")
    return f"{error} ({'; '.join(hints)})" if hints else str(error)
