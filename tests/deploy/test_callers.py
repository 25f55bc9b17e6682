"""Callers without the SDK: the examples of docs/grpc.md, and the Node client."""

import os
import re
import secrets
import subprocess

import pytest

from covey.errors import CoveyError
from covey.transport.methods import METHODS
from testkit.servers import ServerProcess
from tests.certificates import issue_certificates
from tests.deploy.programs import ROOT, require_programs, skip_outside_ci

PAGE = (ROOT / "docs/grpc.md").read_text()
NODE = ROOT / "examples/node"
END = "<end of the output>\n"


def parse_examples():
    """Each command and its output. A command runs on over indented lines; its output starts unindented."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    assert {language for language, _ in blocks} == {"console"}
    session = "".join(text for _, text in blocks)
    return re.findall(r"^\$ (.*\n(?: .*\n)*)((?:[^$].*\n)*)", session, re.MULTILINE)


@require_programs("grpcurl", "jq", "bash")
def test_the_grpcurl_examples_print_what_the_page_shows(server, tmp_path):
    token, (certificate, key) = secrets.token_hex(16), issue_certificates(tmp_path).server
    (tmp_path / "access.toml").write_text(f'[[credential]]\nnamespace = "docs"\ntoken = "{token}"')
    flags = ("--tls-certificate", certificate, "--tls-key", key, "--credentials", tmp_path / "access.toml")
    commands, expected_outputs = zip(*parse_examples())
    with ServerProcess(tmp_path, *flags, wait=False) as secure_server:
        script = f"printf '{END}'\n".join([*commands, ""])
        script = script.replace("127.0.0.1:50051", server.address)
        script = script.replace("covey.example.com:50051", secure_server.address)
        assert not re.search(
            r":50051\b", script.replace(server.address, "").replace(secure_server.address, "")
        )
        printed = subprocess.check_output(
            ["bash", "-c", f"exec 2>&1\n{script}"],
            cwd=tmp_path,
            env=os.environ | {"COVEY_TOKEN": token},
            text=True,
        )
    assert list(zip(commands, printed.split(END))) == list(zip(commands, expected_outputs))


def test_the_page_names_every_rpc_and_status():
    for name, method in METHODS.items():
        if not name.endswith("Stream"):
            assert re.search(rf"`{name}`{'[*]' if method.streaming_variant else '[^*]'}", PAGE), name
    for error in (CoveyError, *CoveyError.__subclasses__()):
        assert f"| `{error.code}` |" in PAGE


@require_programs("node")
@skip_outside_ci(not (NODE / "node_modules").is_dir(), "run make tools")
def test_the_node_client_fits_predicts_searches_and_uploads(server):
    printed = subprocess.check_output(["node", NODE / "client.js", server.address], text=True)
    output_fields = dict(line.split(": ") for line in reversed(printed.splitlines()))  # the first of each
    near, far = output_fields["predicted labels"].split(",")
    assert near != far
    assert output_fields["fitted labels"].split(",") == [near, near, far, far]
    assert output_fields["after deleting"] == "NOT_FOUND"
    assert output_fields["scored events"] == f"{near},INVALID_ARGUMENT,{far}"
    rows, columns = output_fields["cluster"].split(" rows in columns ")
    assert (int(rows), columns, output_fields["complete"]) == (pytest.approx(200, abs=10), "1,3", "true")
    assert (output_fields["uploaded"], output_fields["cluster sizes"]) == ("100000 rows", "25000,75000")
