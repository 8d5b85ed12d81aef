import json
from pathlib import Path

import pytest

from cohort_engine import UsageError
from cohort_engine.engine.cluster import Workers
from cohort_engine.engine.cluster.description import describe
from cohort_engine.engine.cluster.running import preflight
from cohort_engine.schema.cluster import cluster_json_schema

SLURM = "kind: slurm\ngroups:\n- cores: 8\n  memory: 16GB\n"


def read(folder, text, encoding="utf-8"):
    (folder / "cluster.yaml").write_text(text, encoding=encoding)
    return describe(str(folder / "cluster.yaml"), None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_mean_what_they_say_however_the_file_is_saved(tmp_path, encoding):
    text = SLURM + "  walltime: 4:00:00\n  partition: no\naccount: 0123\nlog_folder: logs\nenvironment: {A: 1.10}\n"
    wanted = read(tmp_path, text.replace("\n", "\r\n"), encoding)
    (group,) = wanted.groups
    assert (group.walltime, group.partition, group.memory) == ("4:00:00", "no", 16e9)
    assert (wanted.account, wanted.environment, wanted.log_folder) == ("0123", {"A": "1.10"}, tmp_path / "logs")
    assert wanted.shared_folder.is_relative_to(Path.home())


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "needs a line such as `kind: slurm`"),
        ("kind: slrum", "Did you mean 'slurm'"),
        ("kind: slurm", "groups: Field required"),
        (SLURM + "  gpu: 1", "groups #1 gpu: there is no such field. Did you mean 'gpus'"),
        (SLURM + "acount: a", "Did you mean 'account'"),
        (SLURM + "  cores: 2", "'cores' is given twice"),
        (SLURM + "  gpus: 9", "each GPU needs at least one core"),
        (SLURM + "  walltime: 4h", "should be HOURS:MM:SS"),
        (SLURM + "  partition: a; reboot", "without spaces or quotes"),
        (SLURM + '  options: {comment: "a\\nreboot"}', "should be one line"),
        (SLURM + "  options: {wrap: reboot}", "cannot be set here"),
        (SLURM + "environment: {A B: c}", "a variable's name"),
        (SLURM + 'setup: ["module \'load"]', "No closing quotation"),
        (SLURM.replace("16GB", "16"), "Give a unit"),
        ("kind: local\n\tworkers: 2", "is not valid YAML"),
        ("kind: local\nworkers: 0", "greater than or equal to 1"),
        ("kind: scheduler\naddress: http://a:1", "should be tls://HOST:PORT"),
        ("kind: scheduler\naddress: tls://a:1\nca_file: ca.pem", "there is no file"),
        ("kind: scheduler\naddress: a:1\nca_file: cluster.yaml\ncertificate: cluster.yaml", "must start with tls://"),
        pytest.param("kind: " + "[" * 2000, "nested too deeply", id="deep"),
        pytest.param("#" * 100_000, "is over 64 kB", id="long"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(tmp_path, text, said):
    with pytest.raises(UsageError) as raised:
        read(tmp_path, text)
    assert said in str(raised.value)


def test_aliases_are_never_expanded(tmp_path):
    levels = "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))
    with pytest.raises(UsageError, match="a1: there is no such field"):
        read(tmp_path, f"kind: local\na0: &a0 x\n{levels}workers: *a29")


@pytest.mark.parametrize(
    "arguments",
    [
        ("locl", None),
        (None, 0),
        ("tcp://127.0.0.1:1", 2),
        ("gone.yaml", None),
        ("host:port", None),
        ("tcp://a.invalid@localhost:1", None),
        ("~no-such-user/a.yaml", None),
        (3, 1),
    ],
)
def test_wrong_calls_are_refused(arguments):
    with pytest.raises(UsageError):
        Workers(*arguments)


def test_plain_tcp_stays_on_this_machine_unless_the_file_says_so(tmp_path):
    for address in ("tcp://127.0.0.1:1", "localhost:1", "tcp://[::1]:1"):
        preflight(describe(address, None))
    for address in (
        "tcp://head.invalid:1",
        "203.0.113.7:1",
        "tcp://127.0.0.1.invalid:1",
        "localhost.invalid:1",
    ):
        with pytest.raises(UsageError, match="unencrypted"):
            preflight(describe(address, None))
    preflight(read(tmp_path, "kind: scheduler\naddress: tcp://head.invalid:1\nallow_unencrypted: yes"))


def test_tls_needs_usable_certificates(tmp_path):
    with pytest.raises(UsageError, match="needs certificates"):
        preflight(describe("tls://127.0.0.1:1", None))
    text = "kind: scheduler\naddress: tls://127.0.0.1:1\nca_file: cluster.yaml\ncertificate: cluster.yaml"
    with pytest.raises(UsageError, match="Cannot load the certificates"):
        preflight(read(tmp_path, text))


def test_the_json_schema_covers_every_kind():
    schema = json.loads(json.dumps(cluster_json_schema()))
    assert set(schema["discriminator"]["mapping"]) == {"local", "cuda", "scheduler", "slurm", "kubernetes"}
