"""The files in deploy/ fit Ray's schema, Kubernetes' structure, and each other."""

import fnmatch
import importlib.util
import json
import re
import shlex
from pathlib import Path

import jsonschema
import pytest
import typer.main
import yaml
from support.manual import ROOT

import graphspan as gs
from graphspan.cli import app
from graphspan.cluster.spec.cluster_file import read_cluster_file
from graphspan.worker.gpu.driver.loading import OLDEST_CUPY

DEPLOY = ROOT / "deploy"
# Found without importing Ray, which this process must not do.
SCHEMA = Path(importlib.util.find_spec("ray").origin).parent / "autoscaler" / "ray-schema.json"


def load(name):
    return yaml.safe_load((DEPLOY / name).read_text())


@pytest.mark.parametrize("name", ["on-premises.yaml", "aws-gpu.yaml"])
def test_ray_up_files_fit_the_schema_of_ray(name):
    config, schema = load(name), json.loads(SCHEMA.read_text())
    jsonschema.validate(config, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config | {"setup_command": []}, schema)
    sources = set(config["file_mounts"].values()) - {"dist"}
    assert all((ROOT / source).exists() for source in sources)


def test_the_cloud_file_has_the_gpus_and_the_flags_that_its_example_uses():
    config = load("aws-gpu.yaml")
    kinds = config["available_node_types"]
    assert config["head_node_type"] in kinds
    gpus = sum(k["resources"].get("GPU", 0) * k.get("min_workers", 0) for k in kinds.values())
    example = re.search(r"'graphspan up (.*)'", (DEPLOY / "aws-gpu.yaml").read_text())[1]
    up = typer.main.get_command(app).commands["up"]
    assert f"worker={gpus},gpus=1" in up.make_context("up", shlex.split(example)).params["job"]


def test_every_cloud_node_names_an_image_that_the_head_may_look_up():
    [grant] = json.loads((DEPLOY / "aws-images-policy.json").read_text())["Statement"]
    for kind in load("aws-gpu.yaml")["available_node_types"].values():
        scheme, _, parameter = kind["node_config"]["ImageId"].rpartition(":")
        assert scheme == "resolve:ssm"
        assert fnmatch.fnmatch(f"arn:aws:ssm:us-west-2::parameter{parameter}", grant["Resource"])


@pytest.mark.parametrize("name", ["pyproject.toml", "deploy/Dockerfile", "deploy/aws-gpu.yaml"])
def test_what_installs_cupy_asks_for_a_version_that_is_accepted(name):
    wanted = re.findall(r"cupy-cuda\d+x(?:\[ctk\])?([^'\"]*)", (ROOT / name).read_text())
    assert set(wanted) == {f">={OLDEST_CUPY}"}


def test_the_manifest_joins_service_secret_and_cluster_file(tmp_path):
    documents = list(yaml.safe_load_all((DEPLOY / "kuberay.yaml").read_text()))
    by_kind = {document["kind"]: document for document in documents}
    assert {kind: document["apiVersion"] for kind, document in by_kind.items()} == {
        "Secret": "v1",
        "ConfigMap": "v1",
        "Service": "v1",
        "RayCluster": "ray.io/v1",
    }
    secret, service, ray = by_kind["Secret"], by_kind["Service"], by_kind["RayCluster"]
    head, [workers] = ray["spec"]["headGroupSpec"], ray["spec"]["workerGroupSpecs"]
    [on_head], [on_worker] = (group["template"]["spec"]["containers"] for group in (head, workers))
    assert on_head["image"] == on_worker["image"] == f"graphspan:{gs.__version__}"
    assert all(isinstance(value, str) for value in head["rayStartParams"].values())
    assert workers["minReplicas"] <= workers["replicas"] <= workers["maxReplicas"]

    assert not any(secret["stringData"].values()), "a token in the repository is everybody's"
    assert "GRAPHSPAN_TOKEN" in [variable["name"] for variable in on_head["env"]]
    for variable in on_head["env"] + on_worker["env"]:
        reference = variable["valueFrom"]["secretKeyRef"]
        assert reference["name"] == secret["metadata"]["name"]
        assert reference["key"] in secret["stringData"]

    [volume] = head["template"]["spec"]["volumes"]
    assert volume["configMap"]["name"] == by_kind["ConfigMap"]["metadata"]["name"]
    assert [mount["name"] for mount in on_head["volumeMounts"]] == [volume["name"]]
    (tmp_path / "cluster.yaml").write_text(by_kind["ConfigMap"]["data"]["cluster.yaml"])
    described = read_cluster_file(tmp_path / "cluster.yaml")
    cpus = sum(job.tasks * (job.cpus or 1) for job in described.jobs.values())
    assert cpus <= workers["replicas"] * int(on_worker["resources"]["limits"]["cpu"])

    labels = {"ray.io/cluster": ray["metadata"]["name"], "ray.io/node-type": "head"}
    assert service["spec"]["selector"] == labels
    [port] = service["spec"]["ports"]
    exposed = {each["name"]: each["containerPort"] for each in on_head["ports"]}
    assert port["port"] == exposed[port["targetPort"]] == described.settings["port"]
    assert described.settings["advertise"] == service["metadata"]["name"]
    assert described.settings["bind"] == "0.0.0.0"


def test_the_dockerfile_copies_every_folder_of_the_package():
    lines = re.findall(r"^COPY (?!--)(.*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    linked = {path.name for path in (ROOT / "graphspan").iterdir() if path.is_symlink()}
    files = {"pyproject.toml", "setup.py", "MANIFEST.in", "README.md"}
    assert set(" ".join(lines).split()) == {*files, "graphspan", *linked}
