"""Stands in for kubectl and the operator: each pod's command runs as a process on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

FOLDER, PORT = Path(os.environ["FAKE_KUBERNETES"]), os.environ["FAKE_PORT"]


def start(pod, name):
    (container,) = pod["containers"]
    swaps = {"0.0.0.0": "127.0.0.1", "8786": PORT, "$(DASK_WORKER_NAME)": name}
    words = [
        f"tls://127.0.0.1:{PORT}" if word.startswith("tls://") else swaps.get(word, word)
        for word in container["command"]
    ]
    words = [word.replace(container["volumeMounts"][-1]["mountPath"], str(FOLDER)) for word in words]
    env = os.environ | {entry["name"]: entry["value"].replace("$$", "$") for entry in container.get("env", [])}
    with (FOLDER / f"{name}.log").open("w") as log:
        process = subprocess.Popen(
            words, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    (FOLDER / f"{name}.pid").write_text(str(process.pid))


match sys.argv[2:]:
    case ["create", "--filename=-"]:
        secret, cluster, *groups = json.load(sys.stdin)["items"]
        for name, content in secret["stringData"].items():
            (FOLDER / name).write_text(content)
        start(cluster["spec"]["scheduler"]["spec"], "scheduler")
        for number, group in enumerate([cluster, *groups]):
            start(group["spec"]["worker"]["spec"], f"worker{number}")
    case ["create", "--filename=-", "--dry-run=server"]:
        json.load(sys.stdin)
    case ["get", "pods", *_]:
        with socket.socket() as probe:
            ready = probe.connect_ex(("127.0.0.1", int(PORT))) == 0
        print(json.dumps({"items": [{"status": {"phase": "Running", "containerStatuses": [{"ready": ready}]}}]}))
    case ["port-forward", "--address=127.0.0.1", *_]:
        print(f"Forwarding from 127.0.0.1:{PORT} -> 8786", flush=True)
        signal.pause()
    case ["delete", *names]:
        for file in FOLDER.glob("*.pid"):
            os.killpg(int(file.read_text()), signal.SIGKILL)
        (FOLDER / "deleted").write_text(" ".join(names))
    case other:
        sys.exit(f"unknown command {other}")
