"""Builds the manifests, and simulates the kubelet: a pod's command and variables, on this machine."""

import base64
import json
import os
import re
import shlex
import socket
import subprocess
from dataclasses import dataclass

import yaml

from tests.deploy.programs import ROOT

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")


def get_docker_instruction(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)[-1]


def build_overlay(overlay, scratch):
    """The overlay's resources. Some kubectl launchers ask a cluster for its version: name a closed port."""
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        config = {
            "current-context": "none",
            "contexts": [{"name": "none", "context": {"cluster": "none"}}],
            "clusters": [
                {"name": "none", "cluster": {"server": f"http://127.0.0.1:{closed_socket.getsockname()[1]}"}}
            ],
        }
        (scratch / "kubeconfig").write_text(json.dumps(config))
        env = {"PATH": os.environ["PATH"], "HOME": str(scratch), "KUBECONFIG": str(scratch / "kubeconfig")}
        return list(yaml.safe_load_all(subprocess.check_output(["kubectl", "kustomize", overlay], env=env)))


def find_resource(resources, kind, name):
    """A generated resource's name ends in a hash."""
    (found,) = (
        resource
        for resource in resources
        if resource["kind"] == kind
        and re.fullmatch(rf"{name}(-[a-z0-9]{{10}})?", resource["metadata"]["name"])
    )
    return found


@dataclass
class Pod:
    spec: dict
    container: dict
    command: list
    env: dict


def prepare_pod(resources, name, root, secrets):
    """Mounts a Deployment's volumes under `root`. `secrets` has the files of those that an operator makes."""
    spec = find_resource(resources, "Deployment", name)["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    env = dict(
        word.split("=") for word in shlex.split(get_docker_instruction("ENV")) if not word.startswith("PATH=")
    )
    for source in container.get("envFrom", ()):
        if "configMapRef" in source:
            env |= find_resource(resources, "ConfigMap", source["configMapRef"]["name"])["data"]
    env |= {each["name"]: each.get("value", "127.0.0.1") for each in container.get("env", ())}  # the pod's IP

    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    for mount in container["volumeMounts"]:
        directory = root / mount["mountPath"].lstrip("/")
        directory.mkdir(parents=True, exist_ok=True)
        if secret := volumes[mount["name"]].get("secret", {}).get("secretName"):
            files = secrets.get(secret) or {
                file: base64.b64decode(data)
                for file, data in find_resource(resources, "Secret", secret)["data"].items()
            }
            for file, data in files.items():
                (directory / file).write_bytes(data)
    mounted = "|".join(mount["mountPath"] for mount in container["volumeMounts"])

    def localize_paths(text):
        text = re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], text)
        return re.sub(rf"(?:^|(?<==))({mounted})(?=/|$)", rf"{root}\1", text)

    command = container.get("command", json.loads(get_docker_instruction("ENTRYPOINT"))) + container["args"]
    return Pod(
        spec,
        container,
        list(map(localize_paths, command)),
        {key: localize_paths(value) for key, value in env.items()},
    )
