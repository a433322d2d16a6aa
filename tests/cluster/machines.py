"""Real Redis and PostgreSQL servers and an imitation of S3, on loopback, and real workers."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

PASSWORD = "s3cret-of-the-servers"


def find_program(name):
    """Debian keeps PostgreSQL's programs off the PATH."""
    return shutil.which(name) or max(
        map(str, Path("/usr/lib/postgresql").glob(f"*/bin/{name}")), default=None
    )


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def redis_server(directory, certificate=None):
    """With `certificate`, it serves TLS with a self-signed one that is written there."""
    port = find_free_port()
    options = [
        "--port",
        str(port),
        "--bind",
        "127.0.0.1",
        "--save",
        "",
        "--dir",
        directory,
        "--requirepass",
        PASSWORD,
    ]
    if certificate:
        key = directory / "key.pem"
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
        command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
        subprocess.run(command, check=True, capture_output=True)
        options += ["--port", "0", "--tls-port", str(port), "--tls-auth-clients", "no"]
        options += ["--tls-cert-file", certificate, "--tls-key-file", key]
    with subprocess.Popen(
        [find_program("redis-server"), *options], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert any("Ready to accept connections" in line for line in server.stdout)
            yield f"{'rediss' if certificate else 'redis'}://:{PASSWORD}@127.0.0.1:{port}/0"
        finally:
            server.kill()


@contextmanager
def postgres_server():
    # It refuses to run as root, and no other user may enter root's pytest directories.
    user, port = "postgres" if os.geteuid() == 0 else None, find_free_port()
    with tempfile.TemporaryDirectory() as directory:

        def run_program(name, *arguments):
            command = [find_program(name), "-D", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(directory, "password").write_text(PASSWORD)
        if user:
            shutil.chown(directory, user)
        run_program(
            "initdb",
            "--username=travel",
            "--pwfile=password",
            "--auth=password",
            "--encoding=UTF8",
            "--no-sync",
        )
        run_program("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            yield f"postgresql://travel:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run_program("pg_ctl", "stop", "-m", "immediate")


@contextmanager
def s3_server():
    """Serve a bucket named travel. Meanwhile the AWS_ variables point only at this server."""
    port = find_free_port()
    endpoint = f"http://127.0.0.1:{port}"
    variables = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": f"id-{PASSWORD}",
        "AWS_SECRET_ACCESS_KEY": f"key-{PASSWORD}",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as environment:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            environment.delenv(name)
        for name, value in variables.items():
            environment.setenv(name, value)
        command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as server:
            try:
                assert any("Running on" in line for line in server.stderr)
                threading.Thread(target=server.stderr.read, daemon=True).start()
                urlopen(Request(f"{endpoint}/travel", method="PUT")).close()
                yield endpoint
            finally:
                server.kill()


class Workers:
    """The worker that starts `fatal_step` is killed, and replaced if `restarts`."""

    def __init__(self):
        self.fatal_step, self.restarts = None, True
        self.processes, self.lines = [], []
        self._ready = threading.Semaphore(0)

    def start(self, *directories):
        for directory in directories:
            command = [sys.executable, "-m", "travel_dagster.cli", "worker", directory]
            self.processes.append(
                subprocess.Popen(
                    command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
                )
            )
            threading.Thread(
                target=self._read_output, args=[self.processes[-1]], daemon=True
            ).start()

    def wait_until_ready(self, count):
        assert all(self._ready.acquire(timeout=120) for _ in range(count)), self.lines

    def list_pids(self, step):
        return [pid for pid, line in self.lines if line.endswith(f": {step}\n")]

    def stop(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def _read_output(self, process):
        with process.stdout:
            for line in process.stdout:
                self.lines.append((process.pid, line))
                if line.endswith("is ready.\n"):
                    self._ready.release()
                elif line.endswith(f": {self.fatal_step}\n"):
                    self.fatal_step = None
                    process.kill()
                    if self.restarts:
                        self.start(process.args[-1])
