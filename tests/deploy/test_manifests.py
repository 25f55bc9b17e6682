"""The Dockerfile and the manifests, as far as they can be tried without a container engine or a cluster."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import kubernetes_validate
import pytest

import covey
from covey_service.rpc.authentication import Authenticator
from covey_service.rpc.settings import Settings
from covey_service.storage.object_store import ObjectStore
from testkit.dask_cluster import wait_for_threads
from testkit.servers import ServerProcess
from tests.certificates import issue_certificates
from tests.deploy.pods import build_overlay, find_resource, prepare_pod
from tests.deploy.programs import ROOT, find_free_port, is_responding, require_programs

BIN = Path(sys.executable).parent
OVERLAYS = ["volume", "s3", "dask"]
TOKEN = "only-for-this-test-run"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("kubectl")
    return {overlay: build_overlay(ROOT / "deploy" / overlay, scratch) for overlay in OVERLAYS}


@pytest.fixture
def secrets(tmp_path):
    files = issue_certificates(tmp_path)
    pair = {"tls.crt": files.server[0].read_bytes(), "tls.key": files.server[1].read_bytes()}
    return {"covey-tls": pair, "covey-dask-tls": pair | {"ca.crt": files.ca.read_bytes()}}


def build_operator_overlay(base, tmp_path, secrets):
    """The operator's overlay that the docs show."""
    directory = tmp_path / "own"
    directory.mkdir()
    (tmp_path / "covey").symlink_to(ROOT)
    (text,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)
    if base == "volume":
        text = re.sub(r".*leave this out.*\n", "", text)
    (directory / "kustomization.yaml").write_text(text.replace("deploy/s3", f"deploy/{base}"))
    (directory / "credentials.toml").write_text(f'[[credential]]\nnamespace = "team"\ntoken = "{TOKEN}"')
    for name, data in secrets["covey-tls"].items():
        (directory / name).write_bytes(data)
    return build_overlay(directory, tmp_path)


def parse_settings(pod, monkeypatch):
    assert pod.command[:2] == ["covey", "serve"]
    for name, value in pod.env.items():
        monkeypatch.setenv(name, value)
    return Settings(_cli_parse_args=pod.command[2:])


def test_the_dockerfile_passes_hadolint():
    subprocess.run([BIN / "hadolint", ROOT / "Dockerfile"], check=True)


@require_programs("kubectl")
@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_overlays_fit_the_kubernetes_schemas(built, version):
    distinct = {str(resource): resource for resources in built.values() for resource in resources}
    for resource in distinct.values():
        assert kubernetes_validate.validate(resource, version, strict=True) == version


@require_programs("kubectl")
@pytest.mark.parametrize("overlay", OVERLAYS)
def test_an_operator_s_overlay_gives_settings_that_fit_its_pod(overlay, tmp_path, secrets, monkeypatch):
    resources = build_operator_overlay(overlay, tmp_path, secrets)
    for resource in resources:
        if resource["kind"] in ("ConfigMap", "Secret"):
            kubernetes_validate.validate(resource, "1.37", strict=True)
    pod = prepare_pod(resources, "covey", tmp_path / "pod", secrets)
    settings = parse_settings(pod, monkeypatch)
    known = {f"COVEY_{name.upper()}" for name in (*Settings.model_fields, "cache_dir")}
    assert {name for name in pod.env if name.startswith("COVEY_")} <= known  # Settings ignores the others
    assert settings.tls_certificate
    # A Secret is updated in place only under a fixed name, and without subPath.
    secret_names = {volume["secret"]["secretName"] for volume in pod.spec["volumes"] if "secret" in volume}
    assert secret_names - {"covey-dask-tls"} == {"covey-credentials", "covey-tls"}
    assert not any("subPath" in mount for mount in pod.container["volumeMounts"])
    Authenticator(settings.credentials, mutual_tls=False)
    ports = {port["name"]: port["containerPort"] for port in pod.container["ports"]}
    assert settings.listen == f"0.0.0.0:{ports['grpc']}"  # gRPC binds both families for a wildcard
    assert settings.metrics_listen == f"[127.0.0.1]:{ports['metrics']}"
    assert pod.env["COVEY_CACHE_DIR"].startswith(str(tmp_path))  # on a volume
    assert settings.store.startswith(str(tmp_path) if overlay == "volume" else "s3://my-bucket")
    delay_seconds = (
        pod.container["lifecycle"]["preStop"]["sleep"]["seconds"] + settings.shutdown_delay_seconds
    )
    assert pod.spec["terminationGracePeriodSeconds"] >= delay_seconds + settings.drain_seconds + 10
    startup = pod.container["startupProbe"]
    assert startup["periodSeconds"] * startup["failureThreshold"] >= 2 * 90


@require_programs("kubectl")
@pytest.mark.parametrize("overlay", OVERLAYS)
def test_default_overlays_contain_no_usable_credentials(built, overlay, tmp_path, secrets, monkeypatch):
    assert sum(resource["kind"] == "Secret" for resource in built[overlay]) == 1
    settings = parse_settings(prepare_pod(built[overlay], "covey", tmp_path / "pod", secrets), monkeypatch)
    with pytest.raises(covey.InvalidArgument, match="credential: Field required"):
        Authenticator(settings.credentials, mutual_tls=False)
    if overlay != "volume":
        with pytest.raises(covey.InvalidArgument, match="s3://bucket/prefix"):
            ObjectStore(settings.store)


@require_programs("kubectl")
@pytest.mark.parametrize("overlay", OVERLAYS)
def test_every_pod_has_a_restricted_security_context(built, overlay):
    for deployment in (resource for resource in built[overlay] if resource["kind"] == "Deployment"):
        spec = deployment["spec"]["template"]["spec"]
        (container,) = spec["containers"]
        assert spec["enableServiceLinks"] is spec["automountServiceAccountToken"] is False
        assert spec["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"]["limits"]["memory"] == container["resources"]["requests"]["memory"]


@require_programs("kubectl")
def test_selectors_choose_the_pods_that_they_mean(built):
    resources = built["dask"]

    def select_deployments(labels):
        return {
            resource["metadata"]["name"]
            for resource in resources
            if resource["kind"] == "Deployment"
            and labels.items() <= resource["spec"]["template"]["metadata"]["labels"].items()
        }

    for service in (resource for resource in resources if resource["kind"] == "Service"):
        assert service["spec"]["selector"].items() <= service["metadata"]["labels"].items()
        assert select_deployments(service["spec"]["selector"]) == {
            service["metadata"]["name"].removesuffix("-monitoring")
        }
    assert select_deployments(
        find_resource(resources, "PodDisruptionBudget", "covey")["spec"]["selector"]["matchLabels"]
    ) == {"covey"}
    policy = find_resource(resources, "NetworkPolicy", "covey-dask")["spec"]
    cluster = {"covey-dask-scheduler", "covey-dask-worker"}
    assert select_deployments(policy["podSelector"]["matchLabels"]) == cluster
    peers = [peer for rule in policy["ingress"] for peer in rule["from"]]
    assert [select_deployments(peer["podSelector"]["matchLabels"]) for peer in peers] == [cluster, {"covey"}]


@require_programs("kubectl")
def test_the_dask_overlay_s_pods_find_each_other_under_tls(tmp_path, secrets):
    resources, scheduler, probes = build_operator_overlay("dask", tmp_path, secrets), find_free_port(), []
    with ExitStack() as stack:
        for name in ("covey-dask-scheduler", "covey-dask-worker"):
            pod = prepare_pod(resources, name, tmp_path / name, secrets)
            ports = {8786: scheduler, 8787: find_free_port(), 8788: find_free_port()}
            line = "\n".join(pod.command[1:]).replace("covey-dask-scheduler:", "127.0.0.1:")
            line = re.sub(r"(?m)\b878\d$", lambda match, ports=ports: str(ports[int(match[0])]), line)
            threads = ["--nthreads=1"] * name.endswith("worker")  # as under a limit of one core
            command = [BIN / pod.command[0], *line.split("\n"), *threads]
            process = stack.enter_context(subprocess.Popen(command, env=pod.env, start_new_session=True))
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
            probe = pod.container["livenessProbe"]["httpGet"]
            probes.append(f"http://127.0.0.1:{ports[probe['port']]}{probe['path']}")

        pod = prepare_pod(resources, "covey", tmp_path / "covey-pod", secrets)
        del pod.env["COVEY_CACHE_DIR"]  # an empty one would take a minute to fill
        pod.env["COVEY_SCHEDULER"] = pod.env["COVEY_SCHEDULER"].replace(
            "covey-dask-scheduler:8786", f"127.0.0.1:{scheduler}"
        )
        # Its flags put loopback and a directory in place of the pod's addresses and the bucket.
        server = stack.enter_context(ServerProcess(tmp_path, *pod.command[2:], env=pod.env))
        wait_for_threads(server, 1)
        assert all(map(is_responding, probes))
        for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert pod.container[kind]["httpGet"]["port"] == "metrics"
            assert is_responding(server.http + pod.container[kind]["httpGet"]["path"])
        with server.create_client(tls=covey.Tls(ca=tmp_path / "ca.pem"), token=TOKEN) as client:
            assert client.list_models() == []
