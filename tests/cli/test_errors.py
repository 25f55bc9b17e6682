"""Error messages: one line, with the flag and the file's line number."""

import pytest

from covey import InvalidArgument, Reason
from covey.results.display import escape_unprintable
from covey_service.cli.error_translation import format_error
from tests.cli.conftest import KMEANS


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("fit FILE --algorithm kmeans --eps 1", "kmeans has no --eps, which belongs to dbscan"),
        ("fit FILE --linkage ward --seed 1", "agglomerative has no --seed"),
        ("fit FILE --min-points 3", "dbscan needs --eps"),
        ("fit FILE --algorithm magic", "--algorithm must be one of kmeans,"),
        ("fit FILE -k 0", "not 0 (see -k)"),
        ("fit FILE -k three", "see covey fit --help"),
        ("fit FILE -k 2 --max-iterations 0", "not 0 (see --max-iterations)"),
        ("fit FILE -k 2 --ks 2-5", "--ks applies only when k is not set"),
        ("fit FILE --algorithm auto-cluster --ks 2-5", "and not to auto-cluster"),
        ("fit FILE --alternative auto-cluster", "--alternative must be one of kmeans,"),
        ("fit FILE --alternative kmeans --algorithm kmeans", "--algorithm cannot be used with --alternative"),
        ("fit FILE --linkage wart -k 2", "not 'wart' (see --linkage)"),
        ("fit FILE --profile-columns nope", "there is no column 'nope'"),
        ("fit FILE --typical-rows 0", "see covey fit --help"),
        ("fit FILE --keep-versions 0", "see covey fit --help"),
        ("refit absent FILE", "there is no model 'absent'"),
        ("models rename-clusters m Dormant", "expected ID=NAME"),
        ("models rename-clusters m 0=a 0=b", "cluster 0 is given two names"),
        ("models report m out.csv", "must end in .html"),
        ("select-k FILE --algorithm auto-cluster", "auto-cluster has no k to choose"),
        ("fit FILE --scale huge", "not 'huge' (see --scale)"),
        ("fit FILE --update old -k 3", "-k cannot be used with --update"),
        ("fit FILE --truth nope", "there is no column 'nope'"),
        ("fit FILE --out labels.doc", "must end in .csv"),
        ("fit FILE --report nowhere/out.html", "there is no directory nowhere"),
        ("fit FILE --ttl 5", "--ttl needs --name"),
        ("fit FILE --timeout 1e-9", "(see --timeout)"),
        ("fit FILE --timeout nan", "--timeout must be above 0"),
        ("fit FILE --tls", "--tls needs --server"),
        ("fit FILE --job-ttl 5", "--job-ttl needs --detach"),
        ("fit absent.csv", "cannot read absent.csv"),
        ("search FILE --method auto --min-points 3", "auto has no --min-points"),
        ("search FILE --method subclu", "subclu needs --eps"),
        ("search FILE --detach", "--detach needs --server"),
        ("select-k FILE --algorithm cobweb", "cobweb has no k"),
        ("select-k FILE --ks 5-2", "--ks must be a range"),
        ("select-k FILE --ks 2-999999999", "at most 1,000"),
        ("evaluate FILE", "there is no column 'cluster'"),
        ("models import FILE", "set --name"),
        ("models import FILE --name a", "not an exported model"),
        ("models cut tree -k 2 --out a.csv", "--input and --out must be used together"),
        ("models cut tree", "exactly one of -k and --threshold"),
        ("jobs list", "needs --server"),
        ("cluster FILE", "No such command"),
    ],
)
def test_invalid_arguments_give_one_line_error(local_cli, blobs_csv, arguments, expected):
    assert expected in local_cli.expect_error(*arguments.replace("FILE", blobs_csv.name).split())


def test_identical_rows_reject_k_selection(local_cli, write_csv):
    assert "all rows are identical" in local_cli.expect_error(
        "fit", write_csv({"x": [1.5] * 9, "y": 2.5}), *KMEANS
    )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "row 3: raise min_points"),
        ({"parameter": "min_points"}, "row 3: raise min_points (see --min-points)"),
        ({"parameter": "outlier_scores"}, "row 3: raise min_points (see --outliers)"),
        ({"parameter": "max_k", "reason": Reason.LIMIT_EXCEEDED}, "row 3: raise min_points"),
        ({"row": 0, "parameter": "k"}, "row 3: raise min_points (at line 2 of the input; see -k)"),
        (
            {"row": 7, "column": "row 1 k", "parameter": "missing", "reason": Reason.MISSING_VALUE},
            "line 9, column 'row 1 k' has no value: add --missing impute or --missing skip",
        ),
    ],
)
def test_flag_and_line_come_only_from_error_fields(fields, expected):
    error = InvalidArgument("row 3: raise min_points", **fields)
    option_names = ["k", "min_points", "missing", "outliers"]
    assert format_error(error, option_names, lambda row: f"line {row + 2}") == expected


def test_service_cell_error_reports_file_line(cli, write_csv):
    message = cli.expect_error("fit", write_csv({"x": [1.5, 2.5, 1e200]}), "-k", 2)
    assert "column 'x'" in message and "at line 4 of the input" in message


def test_joiners_and_no_break_spaces_are_not_escaped():
    assert escape_unprintable("a\u00a0b\u200dc\u202e\x1b") == "a\u00a0b\u200dc\\u202e\\x1b"


def test_user_text_is_escaped_in_terminal_output(local_cli, write_csv):
    name, escape = "[bold]x[/b] :smile:", "\x1b]0;title\x07"
    path = write_csv(
        {name: [1.5, 1.6, 9.5, 9.6], f"y{escape}": [1.5, 1.6, 9.5, 9.6], "t": [escape, escape, "b", "b"]}
    )
    text = local_cli.run_text("fit", path, *KMEANS, "-k", 2, "--truth", "t")
    as_json, failed = (
        local_cli("fit", path, *KMEANS, "-k", 2, "--truth", "t", "--json"),
        local_cli("fit", path, f"--{escape}"),
    )
    assert f"high {name}" in text and r"high y\x1b]0;title\x07" in text
    assert "\x1b" not in text + as_json.stdout + as_json.stderr + failed.stderr
