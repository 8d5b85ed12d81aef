"""Real processes for the tests: a cluster started as deploy/hosts starts it, and drivers."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
HOSTS = ROOT / "deploy/hosts"
# dask-cuda and dask-kubernetes, installed without their dependencies: see docs/clusters.md.
SOURCES = Path(sys.prefix) / "sources"


def environment(*paths, **variables):
    search = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(map(str, [*paths, ROOT])),
    }
    return os.environ | search | {name: str(value) for name, value in variables.items()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "Timed out."
        time.sleep(0.01)
    return found


def family(process):
    return [process, *process.children(recursive=True)]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def listening(processes):
    addresses = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            addresses |= {link.laddr for link in process.net_connections() if link.status == "LISTEN"}
    return addresses


class Hosts:
    """A scheduler under TLS, and workers that are started apart from it."""

    def __init__(self, folder):
        self.folder, self.keys, self.processes = folder, folder / "certificates", []
        subprocess.run([HOSTS / "make-certificates.sh", self.keys], check=True)
        port = free_port()
        self.address = f"tls://127.0.0.1:{port}"
        self.file = folder / "cluster.yaml"
        self.file.write_text((HOSTS / "cluster.yaml").read_text().replace("tls://head-node:8786", self.address))
        options = ["--port", port, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        scheduler = self._start([HOSTS / "scheduler.sh", self.keys, "127.0.0.1", *options], environment())
        wait_for(lambda: port in {address.port for address in listening([scheduler])})

    def add_worker(self, name, env=None, kind="cpu"):
        options = ["--name", name, "--host", "127.0.0.1", *(["--nworkers", 1] if kind == "cpu" else [])]
        return self._start([HOSTS / "worker.sh", kind, self.keys, self.address, *options], env or environment())

    def client(self):
        from distributed import Client, Security

        files = {"ca_file": "ca.pem", "client_cert": "client.pem", "client_key": "client.key"}
        security = Security(**{f"tls_{name}": str(self.keys / file) for name, file in files.items()})
        return Client(self.address, security=security, set_as_default=False)

    def stop(self, *processes):
        for process in processes or self.processes:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def _start(self, command, env):
        with (self.folder / "hosts.log").open("a") as log:
            options = {"env": env, "cwd": self.folder, "stdout": log, "stderr": log, "start_new_session": True}
            self.processes.append(psutil.Popen(list(map(str, command)), **options))
        return self.processes[-1]
