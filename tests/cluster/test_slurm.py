import os
import subprocess
import sys

import pytest

from cohort_engine import CohortError, UsageError
from cohort_engine.engine.cluster import Workers, slurm
from cohort_engine.engine.cluster.description import describe
from cohort_engine.schema.cluster import Slurm
from tests.cluster.support import ROOT, SOURCES, environment, wait_for

AWKWARD = 'it\'s "$(touch leak)" `touch leak`; * #'


def program(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return path


def worker_words(tmp_path, group):
    """Runs the job's script with an interpreter that prints what it was given."""
    python = program(tmp_path / f"python {AWKWARD}", 'printf "%s\\n" "$NOTE" "$@"')
    content = {"python": python, "setup": ["echo $(touch leak) > leak"], "environment": {"NOTE": AWKWARD}}
    wanted = Slurm.model_validate({"kind": "slurm", "groups": [group], **content})
    script = slurm.job_script(wanted, wanted.groups[0], "tls://127.0.0.1:1", tmp_path / AWKWARD / "run", "name")
    setup, note, *words = subprocess.check_output(["bash"], input=script, text=True, cwd=tmp_path).splitlines()
    assert (setup, note) == ("$(touch leak) > leak", AWKWARD)
    assert not (tmp_path / "leak").exists()
    assert words[words.index("--tls-key") + 1] == str(tmp_path / AWKWARD / "run/key.pem")
    return script, " ".join(words)


def test_text_stays_text_and_workers_fit_the_job(tmp_path):
    script, words = worker_words(tmp_path, {"cores": 16, "memory": "9GiB"})
    assert {"#SBATCH --cpus-per-task=16", "#SBATCH --mem=9216M"} <= set(script.splitlines())
    assert "--nthreads 1 " in words
    assert "--nworkers 4 --nanny" in words
    script, words = worker_words(tmp_path, {"cores": 16, "memory": "64GB", "gpus": 2, "gpu_type": "h100"})
    assert '#SBATCH --gres="gpu:h100:2"' in script
    assert "-m dask_cuda.cli tls://127.0.0.1:1 --name name --nthreads 8 " in words


@pytest.mark.parametrize("file", ["slurm/cluster.yaml", "kubernetes/cluster.yaml"])
def test_the_examples_mix_gpu_and_cpu_groups(file):
    assert {bool(group.gpus) for group in describe(ROOT / "deploy" / file, None).groups} == {True, False}


@pytest.fixture
def fake_slurm(tmp_path, monkeypatch):
    """Its jobs end at once."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    program(tmp_path / "sbatch", f"cat > /dev/null; echo 'no such module' > {tmp_path}/cohort-engine-7.log; echo 7")
    program(tmp_path / "squeue", "")
    program(tmp_path / "scancel", f"touch {tmp_path}/cancelled")
    text = "kind: slurm\ninterface: lo\nshared_folder: shared\nlog_folder: .\ngroups: [{cores: 1, memory: 2GB}]\n"
    (tmp_path / "slurm.yaml").write_text(text)
    return tmp_path / "slurm.yaml"


@pytest.mark.slow
def test_what_slurm_refuses_is_found_at_the_start(fake_slurm, tmp_path):
    program(tmp_path / "sbatch", "echo 'invalid partition' >&2; exit 1")
    with pytest.raises(UsageError, match=r"group 1 .*invalid partition"), Workers(fake_slurm):
        pass


@pytest.mark.slow
def test_jobs_that_never_bring_a_worker_end_the_run(fake_slurm, tmp_path, monkeypatch):
    monkeypatch.setattr(slurm, "_SECONDS_BETWEEN_QUERIES", 0)
    with pytest.raises(CohortError, match=r"(?s)keep ending.*no such module"), Workers(fake_slurm) as workers:
        workers.client.submit(sum, [1]).result(timeout=60)
    assert not any((tmp_path / "shared").iterdir())


@pytest.mark.slow
def test_a_killed_driver_leaves_no_jobs_and_no_keys(fake_slurm, tmp_path):
    text = "import os, sys; from cohort_engine.engine.cluster import Workers\n"
    text += "(workers := Workers(sys.argv[1])).client; os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", text, fake_slurm], env=environment(), check=False)
    assert wait_for(lambda: (tmp_path / "cancelled").exists() and not any((tmp_path / "shared").iterdir()), 30)


@pytest.mark.slow
def test_dask_cuda_accepts_a_gpu_jobs_options(tmp_path):
    wanted = Slurm.model_validate(
        {"kind": "slurm", "interface": "lo", "groups": [{"cores": 2, "memory": "8GB", "gpus": 1}]}
    )
    line = slurm.job_script(wanted, wanted.groups[0], "tls://127.0.0.1:1", tmp_path, "name").splitlines()[-1]
    for name in ("certificate.pem", "key.pem"):
        (tmp_path / name).touch()
    check = "import sys, dask_cuda.cli as cli; print(cli.worker.make_context('worker', sys.argv[1:]).params)"
    env = environment(ROOT / "tests/cluster/nvidia", SOURCES)
    parsed = subprocess.check_output(
        [sys.executable, "-c", check, *line.split("dask_cuda.cli")[1].split()], env=env, text=True
    )
    assert all(part in parsed for part in ("'preload_argv': ()", "'nthreads': 2", "'dashboard_address': '127.0.0.1:0'"))


@pytest.mark.slow
def test_a_trial_under_a_real_slurm():
    script = ROOT / "deploy/slurm/try_single_node.py"
    result = subprocess.run([sys.executable, script], env=environment(), capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "`features` equals the undisturbed run's" in result.stdout
