"""The resources that ask the Dask operator for a cluster under TLS."""

from typing import Any

from cohort_engine.engine.cluster.launch import (
    DASK_ENVIRONMENT,
    HTTP_ADDRESS,
    PROCESS_ENVIRONMENT,
    SECONDS_TO_JOIN,
    WORKER_OPTIONS,
    size_options,
)
from cohort_engine.schema.cluster import Kubernetes, KubernetesGroup

PORT = 8786
RUN_LABEL = "cohort-engine/run"
KEYS = "/etc/cohort-engine/tls"
_TLS_OPTIONS = ["--tls-ca-file", f"{KEYS}/tls.crt", "--tls-cert", f"{KEYS}/tls.crt", "--tls-key", f"{KEYS}/tls.key"]

Resource = dict[str, Any]


def secret(name: str, certificate: str, key: str) -> Resource:
    content = {"tls.crt": certificate, "tls.key": key}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": _metadata(name, name), "stringData": content}


def operator_resources(wanted: Kubernetes, name: str) -> list[Resource]:
    """The first group is the cluster's own, and each other is a worker group."""

    def resource(kind: str, own_name: str, spec: Resource) -> Resource:
        return {
            "apiVersion": "kubernetes.dask.org/v1",
            "kind": kind,
            "metadata": _metadata(own_name, name),
            "spec": spec,
        }

    first, *others = (_workers(wanted, group, name) for group in wanted.groups)
    return [
        resource("DaskCluster", name, {"scheduler": _scheduler(wanted, name), "worker": first}),
        *(
            resource("DaskWorkerGroup", f"{name}-{number}", {"cluster": name, "worker": workers})
            for number, workers in enumerate(others, 2)
        ),
    ]


def _metadata(name: str, run: str) -> Resource:
    return {"name": name, "labels": {RUN_LABEL: run}}


def _scheduler(wanted: Kubernetes, name: str) -> Resource:
    listening = ["--host", "0.0.0.0", "--port", str(PORT), "--protocol", "tls"]
    container = {
        "name": "scheduler",
        "image": wanted.image,
        "command": [
            "dask",
            "scheduler",
            *listening,
            "--no-dashboard",
            "--dashboard-address",
            HTTP_ADDRESS,
            *_TLS_OPTIONS,
        ],
        "ports": [{"name": "tcp-comm", "containerPort": PORT, "protocol": "TCP"}],
        "readinessProbe": {"tcpSocket": {"port": "tcp-comm"}, "periodSeconds": 5},
        "resources": {"requests": {"cpu": "1", "memory": "2Gi"}},
        "volumeMounts": [],
    }
    service = {
        "type": "ClusterIP",
        "selector": {"dask.org/cluster-name": name, "dask.org/component": "scheduler"},
        "ports": [{"name": "tcp-comm", "protocol": "TCP", "port": PORT, "targetPort": "tcp-comm"}],
    }
    return {"spec": _pod(wanted, name, container, []), "service": service}


def _workers(wanted: Kubernetes, group: KubernetesGroup, name: str) -> Resource:
    program = ["dask", "cuda", "worker"] if group.gpus else ["dask", "worker"]
    # The address that the operator offers is always tcp://.
    address = f"tls://{name}-scheduler.{wanted.namespace}.svc:{PORT}"
    joining = ["--name", "$(DASK_WORKER_NAME)", "--death-timeout", str(SECONDS_TO_JOIN)]
    resources = {"cpu": str(group.cores), "memory": str(int(group.memory))}
    resources |= {"nvidia.com/gpu": str(group.gpus)} if group.gpus else {}
    environment = PROCESS_ENVIRONMENT | DASK_ENVIRONMENT | wanted.environment
    container = {
        "name": "worker",
        "image": group.image or wanted.image,
        "command": [*program, address, *size_options(group), *joining, *WORKER_OPTIONS, *_TLS_OPTIONS],
        # Kubernetes would expand $(NAME).
        "env": [{"name": key, "value": value.replace("$", "$$")} for key, value in environment.items()],
        "envFrom": [{"secretRef": {"name": source}} for source in wanted.environment_secrets],
        "resources": {"requests": resources, "limits": resources},
        "volumeMounts": [
            {"name": f"data-{number}", "mountPath": volume.path, "readOnly": volume.read_only}
            for number, volume in enumerate(wanted.volumes)
        ],
    }
    claims = [
        {"name": f"data-{number}", "persistentVolumeClaim": {"claimName": volume.claim}}
        for number, volume in enumerate(wanted.volumes)
    ]
    placement = {"nodeSelector": group.node_selector, "tolerations": group.tolerations}
    return {"replicas": group.pods, "spec": _pod(wanted, name, container, claims) | placement}


def _pod(wanted: Kubernetes, name: str, container: Resource, volumes: list[Resource]) -> Resource:
    container["volumeMounts"].append({"name": "tls", "mountPath": KEYS, "readOnly": True})
    container["securityContext"] = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    return {
        "containers": [container],
        "volumes": [*volumes, {"name": "tls", "secret": {"secretName": name}}],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": wanted.user_id,
            "runAsGroup": wanted.group_id,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "automountServiceAccountToken": False,
        "imagePullSecrets": [{"name": source} for source in wanted.image_pull_secrets],
        **({"serviceAccountName": wanted.service_account} if wanted.service_account else {}),
    }
