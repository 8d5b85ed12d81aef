"""The file that `--cluster FILE.yaml` names: which workers to start, or which scheduler to join."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, ByteSize, Field, JsonValue, TypeAdapter, ValidationInfo, model_validator

from cohort_engine.schema.section import Section

MOST_WORKERS = 1024
BYTES_FOR_A_SCAN = 2 * 2**30


def _matching(pattern: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} should be {example}")
        return text

    return AfterValidator(check)


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError(f"{text!r} should be one line of text")
    return text


def _splits_into_words(command: str) -> str:
    shlex.split(command)
    return command


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    try:
        return (info.context or Path.cwd()) / Path(_one_line(str(path))).expanduser()
    except RuntimeError:
        raise ValueError(f"{path} names no user's home") from None


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def _enough_memory(size: ByteSize) -> ByteSize:
    if size < 2**28:
        raise ValueError(f"{int(size)} bytes is too little. Give a unit, as in 16GB")
    return size


def _full_address(address: str) -> str:
    full = address if "://" in address else f"tcp://{address}"
    parts = urlsplit(full)
    if parts.scheme not in ("tcp", "tls") or not parts.hostname or not parts.port or "@" in full:
        raise ValueError(f"{address!r} should be tls://HOST:PORT or tcp://HOST:PORT")
    return f"{parts.scheme}://{parts.netloc}"


def _not_reserved(option: str) -> str:
    reserved = ("array", "cpus-per-task", "error", "gres", "job-name", "mem", "ntasks", "output", "time", "wrap")
    if option in reserved:
        raise ValueError(f"{option!r} cannot be set here, since it follows from the other fields")
    return option


Text = Annotated[str, AfterValidator(_one_line)]
Word = Annotated[str, _matching(r"\w[\w.,:@+/-]*", "a name without spaces or quotes")]
Place = Annotated[Path, AfterValidator(_beside_the_file)]
File = Annotated[Place, AfterValidator(_existing)]
Memory = Annotated[ByteSize, AfterValidator(_enough_memory)]
Count = Annotated[int, Field(ge=1, le=MOST_WORKERS)]
Minutes = Annotated[float, Field(gt=0)]
Environment = dict[Annotated[str, _matching(r"[A-Za-z_]\w*", "a variable's name")], Text]
Walltime = Annotated[str, _matching(r"(\d+-)?\d+:\d\d:\d\d", "HOURS:MM:SS or DAYS-HH:MM:SS")]
OptionName = Annotated[str, _matching("[a-z][a-z-]+", "a long option of sbatch, as in qos")]
SlurmOptions = dict[Annotated[OptionName, AfterValidator(_not_reserved)], Text]
KubernetesName = Annotated[str, _matching(r"[a-z0-9][a-z0-9.-]*", "lower-case letters, digits and hyphens")]


class Cluster(Section):
    wait_minutes: Minutes = 5
    """How long work may wait with no worker to take it, before the run ends with an error."""


class Local(Cluster):
    """Worker processes on this machine: one for each core (`local`), or one for each GPU (`cuda`)."""

    kind: Literal["local", "cuda"]
    workers: Count | None = None
    """By default, as many as the cores and memory, or the GPUs, allow."""
    memory_per_worker: Memory | None = None
    """A worker that grows past this is ended. By default the workers share the machine's memory."""
    tls: bool = False
    """Whether to use temporary keys on loopback too, so that the machine's other users cannot connect."""


class Running(Cluster):
    """A scheduler that is already running."""

    kind: Literal["scheduler"]
    address: Annotated[str, AfterValidator(_full_address)]
    """tls://HOST:PORT, or tcp://HOST:PORT."""
    ca_file: File | None = None
    """The certificate of the cluster's authority."""
    certificate: File | None = None
    """This client's certificate."""
    key: File | None = None
    """This client's key, unless the certificate's file holds it."""
    allow_unencrypted: bool = False
    """Whether a tcp:// address on another machine is accepted."""

    @model_validator(mode="after")
    def _keys_fit_the_address(self) -> Self:
        if self.ca_file or self.certificate or self.key:
            if not (self.ca_file and self.certificate):
                raise ValueError("ca_file and certificate are both needed")
            if not self.address.startswith("tls://"):
                raise ValueError("with certificates, the address must start with tls://")
        return self


class Group(Section):
    """Workers of one shape."""

    cores: Count
    """For each job or pod."""
    memory: Memory
    """For each job or pod, with a unit, as in 64GB."""
    gpus: Annotated[int, Field(ge=0, le=64)] = 0
    """For each job or pod. Each GPU gets one worker."""

    @model_validator(mode="after")
    def _each_gpu_has_a_core(self) -> Self:
        if self.gpus > self.cores:
            raise ValueError("each GPU needs at least one core")
        return self


class SlurmGroup(Group):
    """Jobs of one shape."""

    jobs: Count = 1
    """How many to keep queued or running. A job that ends is replaced."""
    partition: Word | None = None
    walltime: Walltime = "04:00:00"
    gpu_type: Word | None = None
    """As in --gres=gpu:TYPE:N."""
    options: SlurmOptions = Field({}, max_length=100)
    """Other long options of sbatch, without their dashes. An option that takes no value gets an empty one."""


class Slurm(Cluster):
    """A scheduler in this process, and workers in Slurm jobs."""

    kind: Literal["slurm"]
    groups: list[SlurmGroup] = Field(min_length=1, max_length=100)
    wait_minutes: Minutes = 240
    """How long work may wait with no worker to take it, before the run ends with an error."""
    account: Word | None = None
    interface: Word | None = None
    """The network interface, such as ib0, for the scheduler and the workers."""
    python: Place | None = None
    """The workers' interpreter. By default, this one."""
    setup: list[Annotated[Text, AfterValidator(_splits_into_words)]] = Field([], max_length=100)
    """Commands that run before the workers start. Their words are passed as written, and never expanded."""
    environment: Environment = Field({}, max_length=100)
    shared_folder: Place = Field(Path("~/.cache/cohort-engine"), validate_default=True)
    """A folder that every node sees. It holds the temporary keys during the run."""
    log_folder: Place | None = None
    """Where to keep the jobs' logs. By default they are removed with the keys."""


class KubernetesGroup(Group):
    """Pods of one shape."""

    pods: Count = 1
    image: Word | None = None
    """By default, the cluster's."""
    node_selector: dict[Text, Text] = Field({}, max_length=100)
    tolerations: list[dict[Text, Text]] = Field([], max_length=20)


class Volume(Section):
    """A persistent volume claim, mounted where the driver sees the same files."""

    claim: KubernetesName
    path: Annotated[Text, _matching("/.*", "an absolute path")]
    read_only: bool = False


class Kubernetes(Cluster):
    """A scheduler and workers in pods, made by the Dask operator."""

    kind: Literal["kubernetes"]
    image: Word
    namespace: KubernetesName
    groups: list[KubernetesGroup] = Field(min_length=1, max_length=100)
    wait_minutes: Minutes = 20
    """How long to wait for the scheduler, or with no worker, before the run ends with an error."""
    context: Text | None = None
    """By default, kubectl's current one."""
    service_account: KubernetesName | None = None
    image_pull_secrets: list[KubernetesName] = Field([], max_length=100)
    environment: Environment = Field({}, max_length=100)
    environment_secrets: list[KubernetesName] = Field([], max_length=100)
    """Secrets whose entries become the workers' environment variables, such as S3 credentials."""
    volumes: list[Volume] = Field([], max_length=100)
    user_id: Annotated[int, Field(ge=1)] = 1000
    """Whom the pods run as. This user must be able to write to the store."""
    group_id: Annotated[int, Field(ge=0)] = 1000


AnyCluster = Local | Running | Slurm | Kubernetes
KINDS: dict[str, type[AnyCluster]] = {
    "local": Local,
    "cuda": Local,
    "scheduler": Running,
    "slurm": Slurm,
    "kubernetes": Kubernetes,
}


def cluster_json_schema() -> dict[str, JsonValue]:
    return TypeAdapter(Annotated[AnyCluster, Field(discriminator="kind")]).json_schema()
