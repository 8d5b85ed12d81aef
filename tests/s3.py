"""A real S3 server on loopback, with made-up credentials."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from unittest import mock

BUCKET = "trial"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def s3_server(folder):
    """Sets the AWS_* variables, which workers that start later inherit."""
    program = shutil.which("minio")
    assert program, "These tests need `minio` on the PATH: conda-forge's minio-server has it."
    (folder / "data" / BUCKET).mkdir(parents=True)
    address, name, secret = f"127.0.0.1:{free_port()}", "tester", "not-a-secret"
    own = {"MINIO_ROOT_USER": name, "MINIO_ROOT_PASSWORD": secret, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    arguments = [program, "server", "--quiet", "--address", address, "--certs-dir", folder / "certs", folder / "data"]
    server = subprocess.Popen(arguments, env=os.environ | own, stdout=subprocess.DEVNULL)
    variables = {
        "AWS_ENDPOINT_URL": f"http://{address}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": name,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    try:
        for _ in range(600):
            with suppress(OSError), urllib.request.urlopen(f"http://{address}/minio/health/cluster"):
                break
            time.sleep(0.1)
        with mock.patch.dict(os.environ, variables):
            yield f"s3://{BUCKET}"
    finally:
        server.kill()
        server.wait()
