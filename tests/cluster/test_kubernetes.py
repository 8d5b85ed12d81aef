import os
import sys
from functools import cache
from pathlib import Path

import psutil
import pytest
import yaml

from cohort_engine import UsageError
from cohort_engine.engine.cluster import Workers
from cohort_engine.engine.cluster.description import describe
from cohort_engine.engine.cluster.pods import operator_resources, secret
from cohort_engine.schema.cluster import Volume
from tests.cluster.support import ROOT, SOURCES, environment, family, free_port, listening

DEPLOY = ROOT / "deploy/kubernetes"
DEFINITIONS = SOURCES / "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds"


def closed(schema):
    """Kubernetes drops an unknown field in silence, so here it is an error."""
    if isinstance(schema, dict) and "properties" in schema:
        fields = {name: closed(field) for name, field in schema["properties"].items()}
        return schema | {"properties": fields, "additionalProperties": False}
    return schema | {"items": closed(schema["items"])} if "items" in schema else schema


@cache
def operator_schema(kind):
    definition = yaml.load((DEFINITIONS / f"{kind.lower()}.yaml").read_text(), yaml.CSafeLoader)
    return closed(definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"])


def pods_in(node):
    if isinstance(node, dict):
        yield from [node] if "containers" in node else (pod for child in node.values() for pod in pods_in(child))


def validate(resource):
    import jsonschema
    import kubernetes_validate

    if resource["apiVersion"] != "kubernetes.dask.org/v1":
        return kubernetes_validate.validate(resource, kubernetes_validate.utils.latest_version(), strict=True)
    for pod in pods_in(resource):
        validate({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": pod})
    return jsonschema.validate(resource["spec"], operator_schema(resource["kind"]))


@pytest.mark.slow
def test_every_resource_validates():
    import jsonschema

    extras = {"volumes": [Volume(claim="scans", path="/scans")], "service_account": "a", "image_pull_secrets": ["b"]}
    made = operator_resources(describe(DEPLOY / "cluster.yaml", None).model_copy(update=extras), "run")
    written = [yaml.safe_load((DEPLOY / name).read_text()) for name in ("job.yaml", "role.yaml")]
    for resource in [secret("run", "a", "b"), *made, *written]:
        validate(resource)
    made[0]["spec"]["worker"]["replica"] = 1
    with pytest.raises(jsonschema.ValidationError):
        validate(made[0])


def test_gpu_pods_run_dask_cuda_and_text_is_not_expanded():
    wanted = describe(DEPLOY / "cluster.yaml", None).model_copy(update={"environment": {"NOTE": "$(HOME)"}})
    cpu, gpu = (resource["spec"]["worker"]["spec"]["containers"][0] for resource in operator_resources(wanted, "run"))
    assert " ".join(cpu["command"]).startswith("dask worker tls://run-scheduler.trials.svc:8786 --nworkers 16")
    assert " ".join(gpu["command"]).startswith("dask cuda worker tls://run-scheduler.trials.svc:8786 --nthreads 12")
    assert (gpu["image"], gpu["resources"]["limits"]["nvidia.com/gpu"]) == ("cohort-engine:cuda", "1")
    assert {"name": "NOTE", "value": "$$(HOME)"} in cpu["env"]


def test_without_kubectl_nothing_starts(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="`kubectl` is not on the PATH"), Workers(DEPLOY / "cluster.yaml"):
        pass


@pytest.mark.slow
def test_the_pods_commands_make_a_working_cluster(monkeypatch, tmp_path):
    (tmp_path / "kubectl").write_text(f"#!{sys.executable}\n{Path(__file__).with_name('kubectl.py').read_text()}")
    (tmp_path / "kubectl").chmod(0o700)
    env = environment(FAKE_KUBERNETES=tmp_path, FAKE_PORT=free_port())
    for name, value in (env | {"PATH": f"{tmp_path}:{env['PATH']}"}).items():
        monkeypatch.setenv(name, value)
    groups = "groups: [{cores: 1, memory: 4GB}, {cores: 1, memory: 4GB}]"
    (tmp_path / "k.yaml").write_text(f"kind: kubernetes\nnamespace: n\nimage: i\nenvironment: {{NOTE: $(A)}}\n{groups}")
    with Workers(tmp_path / "k.yaml") as workers:
        workers.client.wait_for_workers(2, timeout=180)
        assert workers.client.submit(os.getenv, "NOTE").result(timeout=60) == "$(A)"
        pods = [one for file in tmp_path.glob("*.pid") for one in family(psutil.Process(int(file.read_text())))]
        under_tls = {int(address.rsplit(":", 1)[1]) for address in workers.client.nthreads()}
        assert {address.ip for address in listening(pods) if address.port not in under_tls} == {"127.0.0.1"}
    assert [name.split("/")[0] for name in (tmp_path / "deleted").read_text().split()[:3]] == [
        "secret",
        "daskcluster",
        "daskworkergroup",
    ]
