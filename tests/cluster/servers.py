"""Real servers on loopback, which tests can kill and start again."""

import copy
import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pytest

HOST = "127.0.0.1"
BUCKET = "registry"
PASSWORD, ACCESS_KEY, SECRET_KEY = "dummy-password", "dummy-access-key", "dummy-secret-key"
_TOOLS = Path(__file__).parents[2] / ".tools" / "bin"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def program(name):
    path = os.pathsep.join([os.environ["PATH"], str(_TOOLS)])
    found = shutil.which(name, path=path)
    assert found, f"{name} is not on PATH. See .ci/run."
    return found


class Process:
    """A program in its own process group, with its output in `log`."""

    def __init__(self, log, command, **options):
        self.log, self.command, self.options = log, [str(word) for word in command], options
        self.process = None

    def start(self):
        with open(self.log, "a") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, start_new_session=True, **self.options
            )
        deadline = time.monotonic() + 120
        while not self.is_ready():
            starting = self.process.poll() is None and time.monotonic() < deadline
            assert starting, f"{self.command[0]} did not start:\n{self.log.read_text()[-3000:]}"
            time.sleep(0.05)

    def is_ready(self):
        return True

    def kill(self):
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    @contextmanager
    def down(self):
        self.kill()
        try:
            yield
        finally:
            self.start()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()


class Postgres(Process):
    """Asks for a password, and sorts text as English does, which the catalog must not."""

    def __init__(self, folder):
        folder.mkdir()
        (folder / "password").write_text(PASSWORD)
        options = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        initdb = self._runnable(options)
        settings = "-U lazy -A scram-sha-256 -E UTF8 --locale=C --locale-provider=icu"
        subprocess.run(
            [initdb, *f"-D data {settings} --icu-locale=en --pwfile=password --no-sync".split()],
            check=True,
            stdout=subprocess.DEVNULL,
            **options,
        )
        self._serve(initdb.with_name("postgres"), "data", options)

    def _serve(self, postgres, data, options):
        [self.port] = free_ports(1)
        self.url = f"postgresql://lazy@{HOST}:{self.port}/postgres"
        listen = ["-h", HOST, "-p", self.port, "-k", "", "-N", 300]
        super().__init__(options["cwd"] / f"{data}.log", [postgres, "-D", data, *listen], **options)

    def replica(self):
        """A read-only standby with the data as it is now. It gets no later change."""
        postgres, data = Path(self.command[0]), f"replica-{os.urandom(4).hex()}"
        backup = [
            postgres.with_name("pg_basebackup"),
            "-d",
            self.url,
            "-D",
            data,
            "-c",
            "fast",
            "-N",
        ]
        subprocess.run(backup, check=True, **self.options)
        (self.options["cwd"] / data / "standby.signal").touch()
        replica = copy.copy(self)
        replica._serve(postgres, data, self.options)
        return replica

    @staticmethod
    def _runnable(options):
        """The first `initdb` that is within the server's user's reach."""
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
        for initdb in filter(None, [shutil.which("initdb"), _TOOLS / "initdb", *debian]):
            with suppress(OSError):
                subprocess.run([initdb, "--version"], check=True, capture_output=True, **options)
                return Path(initdb).resolve()
        raise AssertionError("There is no initdb that PostgreSQL's user can run. See .ci/run.")

    def is_ready(self):
        from psycopg import pq

        return pq.PGconn.ping(self.url.encode()) == pq.Ping.OK

    def kill(self):
        """A crash: nothing is flushed, and the next start replays the log."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT)  # It reaches backends, which leave the group.
            self.process.wait()
            self.process = None

    def execute(self, sql, params=None):
        import psycopg

        with psycopg.connect(self.url, password=PASSWORD, autocommit=True) as connection:
            cursor = connection.execute(sql, params)
            return cursor.fetchall() if cursor.description else None


class Seaweed(Process):
    """SeaweedFS's S3, with one bucket and one pair of keys."""

    def __init__(self, folder):
        folder.mkdir()
        keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{p}.port{g}" for p in ("s3", "master", "volume", "filer") for g in ("", ".grpc")]
        ports = free_ports(len(names))
        self.port, self.url = ports[0], f"http://{HOST}:{ports[0]}"
        flags = (
            f"-ip={HOST} -ip.bind={HOST} -master.telemetry=false -master.peers=none -dir=. "
            "-master.volumeSizeLimitMB=1024 -volume.max=20 -volume.minFreeSpace=100MiB -s3 "
            "-s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock "
            "-filer.localSocket=filer.sock"
        )
        listen = [f"-{name}={port}" for name, port in zip(names, ports, strict=True)]
        command = [program("weed"), "server", *flags.split(), *listen]
        super().__init__(folder / "log", command, cwd=folder)

    def client(self):
        import boto3
        from botocore.config import Config

        config = Config(retries={"total_max_attempts": 1}, proxies={})
        keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY}
        return boto3.client("s3", "us-east-1", endpoint_url=self.url, config=config, **keys)

    def is_ready(self):
        from botocore.exceptions import BotoCoreError, ClientError

        if not _listens(self.port):
            return False
        try:
            if not (s3 := self.client()).list_buckets().get("Buckets"):
                s3.create_bucket(Bucket=BUCKET)
            s3.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
        except (BotoCoreError, ClientError):
            return False
        return True


class Redis(Process):
    def __init__(self, folder):
        folder.mkdir()
        [self.port] = free_ports(1)
        self.url = f"redis://{HOST}:{self.port}/0"
        command = [program("redis-server"), "--bind", HOST, "--port", self.port, "--save", ""]
        super().__init__(folder / "log", command, cwd=folder)

    def is_ready(self):
        return _listens(self.port)


def _listens(port):
    with suppress(OSError), socket.create_connection((HOST, port), 1):
        return True
    return False


class Storage(NamedTuple):
    """What a shared registry needs."""

    postgres: Postgres
    s3: Seaweed

    def new_location(self):
        name = f"r{os.urandom(6).hex()}"
        return f"{self.postgres.url}?schema={name}&blobs=s3://{BUCKET}/it's/{name}"

    def lead_clients_here(self, monkeypatch):
        """Set the environment so that clients find these servers, and nothing of a developer's."""
        for name in [name for name in os.environ if name.startswith(("AWS_", "PG"))]:
            monkeypatch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": self.s3.url,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "PGPASSWORD": PASSWORD,
            "no_proxy": HOST,
        }.items():
            monkeypatch.setenv(name, value)


@contextmanager
def started():
    # Not pytest's folder, which another user cannot enter.
    with tempfile.TemporaryDirectory(prefix="lazy-dagster-") as folder:
        os.chmod(folder, 0o755)
        storage = Storage(Postgres(Path(folder, "postgres")), Seaweed(Path(folder, "s3")))
        with pytest.MonkeyPatch.context() as patch:
            storage.lead_clients_here(patch)
            with storage.postgres, storage.s3:
                yield storage
