"""The examples in the README and the docs run as they are written."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import covey
from testkit.samples import make_three_blobs
from testkit.servers import COVEY_EXECUTABLE
from tests.deploy.programs import require_programs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
WHOLE_PROGRAMS = ["README.md", "docs/sdk.md", "docs/lifecycle.md"]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def run_shell(script, directory, address="127.0.0.1:50051"):
    script = script.replace("127.0.0.1:50051", address)
    environment = os.environ | {"PATH": f"{Path(COVEY_EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(
        ["sh", "-ec", script], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_readme_example(word, *arguments):
    return run_shell(
        next(block for block in find_code_blocks("README.md", "sh") if word in block), *arguments
    )


@pytest.mark.parametrize("page", WHOLE_PROGRAMS)
def test_python_examples_pass(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = "\n".join(find_code_blocks(page, "python"))
    assert "assert" in script
    exec(compile(script, page, "exec"), {})


def test_python_fragments_run(tmp_path):
    data, classes = make_three_blobs()
    tables = dict.fromkeys(["data", "table", "rows", "new_rows", "more_rows", "newer"], data)
    pages = {str(page.relative_to(ROOT)) for page in PAGES} - {*WHOLE_PROGRAMS, "docs/dask.md"}
    fragments = [(page, block) for page in sorted(pages) for block in find_code_blocks(page, "python")]
    assert len(fragments) > 10
    with covey.Client.local() as client, covey.Client.local(store=tmp_path / "other") as other:
        names = {"covey": covey, "client": client, "other": other, "labels": classes, "classes": classes}
        for page, fragment in fragments:
            exec(compile(fragment, page, "exec"), names | tables)


def test_the_command_line_s_page_runs(tmp_path, server):
    *embedded, detached = find_code_blocks("docs/cli.md", "sh")
    start, fetch = detached.splitlines()
    run_shell(f"python {ROOT}/examples/make_table.py build/example.csv\n" + "".join(embedded), tmp_path)
    job = re.search(r"j-\w{32}", run_shell(start, tmp_path, server.address))[0]
    run_shell(fetch.replace("JOB", job), tmp_path, server.address)
    written = {path.name for path in (tmp_path / "build").iterdir()}
    assert written == {"example.csv", "search.html", "labelled.csv", "six.csv", "offers.covey", "found.csv"}


def test_the_command_line_example_runs(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("node"))
    assert "purity" in run_readme_example("covey search", tmp_path).lower()
    assert "<svg" in (tmp_path / "search.html").read_text()
    assert (tmp_path / "labelled.csv").read_text().splitlines()[0].endswith(",cluster")


@require_programs("grpcurl")
def test_the_grpcurl_example_runs(tmp_path, server):
    assert '"inertia": 0.5' in run_readme_example("grpcurl", tmp_path, server.address)


def test_links_lead_to_files():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert len(links) > 20
    assert [f"{page.name}: {link}" for page, link in links if not (page.parent / link).exists()] == []
