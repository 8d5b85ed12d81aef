"""Runs a small trial under a real single-node Slurm, cancels a job on the way, and compares the tables.

    apt-get install slurmctld slurmd slurm-client munge iproute2
    python deploy/slurm/try_single_node.py

It needs root and the `slurm` extra. Slurm runs in network and process namespaces of its own, with all its files in
a temporary folder, so it touches no other Slurm and leaves nothing behind.
"""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from cohort_engine import Cohort
from cohort_engine.simulate import Acquisition, draw_eye, scan_cube

N_SCANS = 12
AWKWARD_TEXT = """it's "$(false)" \\ #1; `false`"""
SLURM_CONF = """
ClusterName=trial
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={0}/munge.socket
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
SlurmctldLogFile={0}/slurmctld.log
SlurmdLogFile={0}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
GresTypes=gpu
NodeName=localhost CPUs=4 RealMemory=16000 Gres=gpu:1
PartitionName=trial Nodes=localhost Default=YES
"""


def run(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def wait_for(condition: Callable[[], object], what: str, driver: subprocess.Popen | None = None) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline or (driver and driver.poll() is not None):
            sys.exit(f"Failed: {what} did not happen.")
        time.sleep(0.05)


def expect(holds: object, claim: str) -> None:
    if not holds:
        sys.exit(f"Failed: {claim}")
    print(f"ok: {claim}", flush=True)


def start_slurm(folder: Path) -> None:
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # Slurm resolves no name with only 127.0.0.1.
    socket.sethostname("localhost")
    (folder / "munge.key").touch(mode=0o600)
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))
    places = {"key-file": "key", "socket": "socket", "pid-file": "pid", "log-file": "log", "seed-file": "seed"}
    run("munged", "--force", *(f"--{option}={folder}/munge.{suffix}" for option, suffix in places.items()))
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/zero\n")
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # Version 2 would call on systemd.
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    run("slurmctld")
    run("slurmd")
    wait_for(lambda: "idle" in run("sinfo", "--noheader"), "Slurm's start")
    print(run("sinfo", "--version").strip(), "is up")


def write_trial(folder: Path) -> Path:
    rows = []
    for seed in range(N_SCANS):
        cube = scan_cube(draw_eye(seed, "healthy"), Acquisition.draw(seed, "OD"), (64, 400, 64))
        np.save(folder / f"{seed}.npy", cube.image)
        spacing = dict(zip(("spacing_x_um", "spacing_y_um", "spacing_z_um"), cube.spacing_um, strict=True))
        rows.append({"subject": f"S{seed}", "eye": "OD", "pattern": "cube", "path": f"{seed}.npy", **spacing})
    pd.DataFrame(rows).to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"


def write_cluster_file(folder: Path) -> Path:
    cpu = {"cores": 2, "memory": "5GB", "partition": "trial", "options": {"comment": AWKWARD_TEXT}}
    # There is no GPU, so that job is held in the queue. Slurm still checks it.
    gpu = {"cores": 2, "memory": "5GB", "gpus": 1, "options": {"hold": ""}}
    content = {"kind": "slurm", "interface": "lo", "shared_folder": "shared $HOME", "groups": [cpu, gpu]}
    (folder / "cluster.yaml").write_text(yaml.safe_dump(content))
    return folder / "cluster.yaml"


def running_jobs() -> list[str]:
    return run("squeue", "--noheader", "--states=running", "--format=%i").split()


def try_trial(folder: Path) -> None:
    manifest, store, shared = write_trial(folder), folder / "slurm.store", folder / "shared $HOME"
    command = [sys.executable, "-m", "cohort_engine", "run", "--manifest", manifest, "--until", "measure"]
    run(*command, folder / "undisturbed.store", "--workers", 1)

    driver = subprocess.Popen([*command, store, "--cluster", write_cluster_file(folder)])
    wait_for(lambda: any(store.glob("records/measure/*/*")), "the first scan's result", driver)
    (first,) = running_jobs()
    run("scancel", first)
    expect(AWKWARD_TEXT in run("scontrol", "show", "job", first), "the file's text reached Slurm as text")
    expect(
        {key.stat().st_mode & 0o777 for key in shared.glob("*/*.pem")} == {0o600}, "only the owner can read the keys"
    )
    wait_for(lambda: set(running_jobs()) - {first}, "the cancelled job's replacement", driver)
    expect(driver.wait() == 0, f"the run finished, although job {first} was cancelled")
    wait_for(lambda: not run("squeue", "--noheader"), "the end of the run's jobs")
    expect(not any(shared.iterdir()), "no job and no key is left")

    disturbed, undisturbed = Cohort.open(store), Cohort.open(folder / "undisturbed.store")
    expect(len(disturbed.table("features")) == N_SCANS, f"all {N_SCANS} scans are measured")
    for name in ("scans", "features", "visits", "changes"):
        expect(disturbed.table(name).equals(undisturbed.table(name)), f"`{name}` equals the undisturbed run's")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"] and os.getpid() == 1:
        start_slurm(Path(sys.argv[2]))
        try_trial(Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as temporary:
            apart = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
            sys.exit(subprocess.run([*apart, sys.executable, __file__, "--inside", temporary], check=False).returncode)
