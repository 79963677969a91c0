"""Real S3 and GCS servers on loopback.

Orbax, TensorStore, TensorFlow and tensorboardX have cloud clients that follow no endpoint of ours. So these
fixtures start only where loopback is the only network: run pytest through `tests/offline.sh`.
The servers' settings go in the environment, which commands that a test starts inherit.
"""

import contextlib
import math
import os
import secrets
import select
import socket
import socketserver
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from usjax.io.locations import locate, remove


def is_offline():
    """Whether this network namespace has no route, and no address but loopback's."""
    tables = Path("/proc/self/net")
    if not tables.is_dir():
        return False
    routes = (tables / "route").read_text().splitlines()[1:]
    addresses = (tables / "if_inet6").read_text().splitlines() if (tables / "if_inet6").exists() else []
    return not routes and all(line.split()[-1] == "lo" for line in addresses)


@contextlib.contextmanager
def serving(folder, *arguments):
    """Run a module that takes its port as the last argument, and yield its address."""
    if not is_offline():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run pytest through tests/offline.sh")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with (folder / "server.log").open("wb") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", *arguments, str(port)], cwd=folder, stdout=log, stderr=log
        )
    try:
        while True:
            assert server.poll() is None, (folder / "server.log").read_text()
            with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    pytest.importorskip("moto")
    folder = tmp_path_factory.mktemp("s3")
    with (
        serving(folder, "moto.server", "-H", "127.0.0.1", "-p") as address,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": address,
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(folder / "none"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "none"),
        }.items():
            patch.setenv(name, value)
        yield address


@pytest.fixture(scope="session")
def gcs_server(tmp_path_factory):
    pytest.importorskip("gcp_storage_emulator")
    import fsspec.config

    command = "gcp_storage_emulator", "start", "--in-memory", "--host", "127.0.0.1", "--port"
    with serving(tmp_path_factory.mktemp("gcs"), *command) as address, pytest.MonkeyPatch.context() as patch:
        patch.setenv("STORAGE_EMULATOR_HOST", address)
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv("EPATH_USE_TF", "0")
        patch.setenv("FSSPEC_GS_TOKEN", "anon")
        patch.setitem(fsspec.config.conf, "gs", {"token": "anon"})  # fsspec has read the environment already.
        yield address


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """An empty cache of local copies."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "usjax" / "buckets"


def new_bucket(scheme):
    """The URL of a new, empty bucket, as text. The server's fixture must be in use."""
    import fsspec

    assert is_offline()
    name = f"test-{secrets.token_hex(6)}"
    fsspec.filesystem(scheme).mkdir(name)
    return f"{scheme}://{name}"


@pytest.fixture(params=["s3", "gs"])
def bucket(request, cache):
    """A `new_bucket` on each server."""
    request.getfixturevalue({"s3": "s3_server", "gs": "gcs_server"}[request.param])
    return new_bucket(request.param)


@pytest.fixture
def memory(cache):
    """The URL of an empty bucket in this process's memory, which needs no server."""
    url = f"memory://test-{secrets.token_hex(6)}"
    yield url
    remove(locate(url))


class Relay(socketserver.ThreadingTCPServer):
    """Stands between the clients and a server, and fails as a network or a bucket's permissions do.

    Attributes:
        budget: How many more bytes pass, either way, before every connection is cut.
        denies: Whether each request gets status 403.
    """

    daemon_threads, budget, denies = True, math.inf, False

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), None)
        self.server_port = int(server.rpartition(":")[2])

    def finish_request(self, client, address):
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server_port)) as server,
        ):
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(2**16)
                self.budget -= len(data)
                if not data or self.budget < 0:
                    return
                if self.denies:
                    client.sendall(
                        b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
                    )
                else:
                    (server if source is client else client).sendall(data)


@pytest.fixture
def relay(bucket, monkeypatch):
    """A `Relay` to the server of `bucket`. The clients try again as often as ever, but without a pause."""
    import gcsfs
    import s3fs

    async def no_pause(seconds):
        pass

    variable = "AWS_ENDPOINT_URL" if bucket.startswith("s3") else "STORAGE_EMULATOR_HOST"
    with Relay(os.environ[variable]) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv(variable, f"http://127.0.0.1:{relay.server_address[1]}")
        monkeypatch.setattr("asyncio.sleep", no_pause)
        s3fs.S3FileSystem.clear_instance_cache()
        gcsfs.GCSFileSystem.clear_instance_cache()
        yield relay
        relay.shutdown()
    s3fs.S3FileSystem.clear_instance_cache()
    gcsfs.GCSFileSystem.clear_instance_cache()
