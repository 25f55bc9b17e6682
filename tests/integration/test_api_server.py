"""A real Kubernetes API server admits every overlay, under the restricted Pod Security level."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack

import pytest

from testkit.servers import wait_until
from tests.certificates import issue_certificates
from tests.deploy.programs import ROOT, find_free_port, require_programs

pytestmark = require_programs("etcd", "kube-apiserver", "kubectl")


@pytest.fixture(scope="module")
def run_kubectl(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kubernetes")
    files, token, port = issue_certificates(directory), secrets.token_hex(16), find_free_port()
    certificate, key = files.server
    etcd_url, peer_url = (f"http://127.0.0.1:{find_free_port()}" for _ in range(2))
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    commands = [
        f"etcd --listen-client-urls={etcd_url} --advertise-client-urls={etcd_url} "
        f"--listen-peer-urls={peer_url} --initial-advertise-peer-urls={peer_url} "
        f"--initial-cluster=default={peer_url} --unsafe-no-fsync",
        f"kube-apiserver --etcd-servers={etcd_url} --bind-address=127.0.0.1 --secure-port={port} "
        "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --token-auth-file=tokens.csv "
        f"--tls-cert-file={certificate} --tls-private-key-file={key} "
        f"--service-account-key-file={certificate} --service-account-signing-key-file={key} "
        "--service-account-issuer=https://127.0.0.1 --service-cluster-ip-range=10.0.0.0/24",
    ]
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(files.ca)}
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin", "namespace": "covey"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
    }
    (directory / "kubeconfig").write_text(json.dumps(config))
    env = {"PATH": os.environ["PATH"], "HOME": str(directory), "KUBECONFIG": str(directory / "kubeconfig")}

    def run_command(*arguments, text=None):
        return subprocess.run(["kubectl", *arguments], input=text, env=env, capture_output=True, text=True)

    with ExitStack() as stack:
        for command in commands:
            log = stack.enter_context((directory / f"{command.split()[0]}.log").open("w"))
            process = stack.enter_context(
                subprocess.Popen(command.split(), cwd=directory, env=env, stderr=log)
            )
            stack.callback(process.kill)
        wait_until(lambda: run_command("get", "--raw", "/readyz").returncode == 0, seconds=120)
        for arguments in (
            "create namespace covey",
            "label namespace covey pod-security.kubernetes.io/warn=restricted",
        ):
            run_command(*arguments.split()).check_returncode()
        yield run_command


def apply_manifests(run_kubectl, text):
    flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
    return run_kubectl("apply", *flags, "-f", "-", text=text)


@pytest.mark.parametrize("overlay", ["volume", "s3", "dask"])
def test_overlay_is_admitted_without_warnings(run_kubectl, overlay):
    result = apply_manifests(run_kubectl, run_kubectl("kustomize", ROOT / "deploy" / overlay).stdout)
    assert result.returncode == 0, result.stderr
    assert "deployment.apps/covey created (server dry run)" in result.stdout


def test_custom_metrics_component_is_admitted(run_kubectl, tmp_path):
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    kustomization = {"resources": ["deploy/s3"], "components": ["deploy/custom-metrics"]}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(kustomization))
    text = run_kubectl("kustomize", tmp_path).stdout
    result = apply_manifests(run_kubectl, text)
    assert result.returncode == 0, result.stderr
    assert "name: covey_call_cpu" in text and "maxReplicas: 10" in text


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("terminationGracePeriodSeconds: 45", "terminationGracePeriodSeconds: 1", "preStop"),
        ("runAsNonRoot: true", "runAsNonRoot: false", "PodSecurity"),
    ],
)
def test_invalid_manifest_is_rejected(run_kubectl, original, replacement, message):
    text = run_kubectl("kustomize", ROOT / "deploy/s3").stdout
    result = apply_manifests(run_kubectl, text.replace(original, replacement))
    assert result.returncode != 0 and message in result.stderr
