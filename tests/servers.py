"""An S3 server and a proxy in front of it, both on loopback only."""

import fcntl
import http.client
import io
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import chunkwell as cw
from support import write

KEY, SECRET = "throwaway-key", "throwaway-secret"

# No client may ask a cloud's metadata address for credentials, or pick up real ones.
for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_CONFIG_FILE=os.devnull,
    AWS_DEFAULT_REGION="us-east-1",
    NO_GCE_CHECK="true",
    HF_HUB_DISABLE_TELEMETRY="1",
)


def find_minio():
    return shutil.which("minio") or shutil.which(
        Path(__file__).parents[1] / ".tools/minio/bin/minio"
    )


def options_for(port):
    return {"endpoint_url": f"http://127.0.0.1:{port}", "key": KEY, "secret": SECRET}


def isolated_for_ray(folder):
    """A command prefix and an environment under which Ray can reach nothing but loopback.

    Without the bootstrap file Ray asks cloud metadata addresses at start, whatever the settings.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    env = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    env["RAY_worker_niceness"] = "0"  # By default its workers get almost no time on a busy machine.
    return ["unshare", "--map-root-user", "--net"], {**env, "HOME": str(folder)}


def loopback_only():
    """Checks that this process was started under `unshare --net`, and brings loopback up."""
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
    with socket.socket() as control:
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 0x41))


@contextmanager
def ray_cluster():
    """Two local workers. Only for a process started under `isolated_for_ray`."""
    loopback_only()
    assert Path("~/ray_bootstrap_config.yaml").expanduser().exists()
    import ray

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        options = {"_node_ip_address": "127.0.0.1", "_temp_dir": folder, "include_dashboard": False}
        ray.init("local", num_cpus=2, object_store_memory=300 << 20, log_to_driver=False, **options)
        try:
            yield ray
        finally:
            ray.shutdown()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(command, port, env, folder):
    """Runs a server, from when it accepts connections on a loopback port."""
    folder.mkdir(exist_ok=True)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen(command, cwd=folder, env={**os.environ, **env}, **quiet)
    try:
        until_it_works(lambda: socket.create_connection(("127.0.0.1", port)).close(), server)
        yield server
    finally:
        server.kill()
        server.wait()


def until_it_works(call, server):
    """The test's own timeout bounds the wait."""
    while server.poll() is None:
        with suppress(OSError):
            return call()
        time.sleep(0.1)
    raise RuntimeError(f"{server.args[0]} ended with {server.returncode}")


@contextmanager
def s3_server(folder):
    """Gives the port of a server that has a bucket named "data"."""
    import s3fs

    port, minio = free_port(), find_minio()
    assert minio or not os.environ.get("CI"), "CI must test against MinIO"
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    if minio:
        command = [minio, "server", "--address", f"127.0.0.1:{port}"]
        command += ["--certs-dir", folder / "certs", folder / "data"]
    env = dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    env |= {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_API_REQUESTS_MAX": "512"}
    with serving(command, port, env, folder) as server:
        client = s3fs.S3FileSystem(skip_instance_cache=True, **options_for(port))
        until_it_works(lambda: client.mkdir("data"), server)
        yield port


@dataclass
class Exchange:
    method: str
    path: str
    headers: dict
    body: bytes = field(repr=False)
    size: int = 0


def paced(size, seconds):
    """Sizes that add up to `size`, given over at least this long."""
    pieces = 100 if seconds and size else 1
    for piece in range(pieces):
        yield size * (piece + 1) // pieces - size * piece // pieces
        if pieces > 1:
            time.sleep(seconds / pieces)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    upstream = None

    def relay(self):
        proxy, length = self.server, int(self.headers.get("Content-Length", 0))
        sent = b"".join(map(self.rfile.read, paced(length, proxy.upload_seconds)))
        exchange = Exchange(self.command, self.path, dict(self.headers), sent)
        if not proxy.upload_seconds:
            exchange.body = sent[:4096]
        exchange.headers.pop("Expect", None)
        proxy.log.append(exchange)
        time.sleep(proxy.latency)
        fault = proxy.fault(exchange)
        if isinstance(fault, int):
            return self.answer(fault, [], b"")
        if fault == "stall":
            proxy.stopping.wait(60)
            self.close_connection = True
            return None
        status, headers, body = self.forward(sent, exchange.headers)
        exchange.size = len(body)
        proxy.carry(len(body))
        if fault == "lose reply":
            self.close_connection = True
            return None
        if fault == "short":
            body = body[: len(body) // 2]
        return self.answer(status, headers, body, fault)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay

    def forward(self, sent, headers):
        target = self.server.target
        self.upstream = self.upstream or http.client.HTTPConnection("127.0.0.1", target, 60)
        self.upstream.request(self.command, self.path, sent, headers)
        reply = self.upstream.getresponse()
        return reply.status, reply.getheaders(), reply.read()

    def finish(self):
        if self.upstream:
            self.upstream.close()
        super().finish()

    def answer(self, status, headers, body, fault=None):
        self.send_response_only(status)
        length = len(body)
        for name, value in headers:
            if name.lower() == "content-length" and self.command == "HEAD":
                length = value
            elif name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", length)
        self.end_headers()
        self.close_connection = fault == "cut"
        rest = io.BytesIO(body[: len(body) // 2] if fault == "cut" else body)
        for size in paced(len(body), 6 if fault == "trickle" else 0):
            self.wfile.write(rest.read(size))

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    """`fault` sees each request and may change its headers. It returns None, a status to answer
    with, or one of "stall", "lose reply", "short" (a smaller body), "cut" (a broken one) and
    "trickle" (one that takes 6 s). With `bytes_per_second` set, replies take turns on one link of
    that rate. With `upload_seconds`, each request's body takes that long and is logged whole."""

    request_queue_size = 512
    block_on_close = False

    def __init__(self, target, latency=0.0, handler=Handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.target, self.latency, self.log, self.fault = target, latency, [], lambda _: None
        self.stopping, self.upload_seconds = threading.Event(), 0
        self.bytes_per_second, self._link, self._link_free_at = None, threading.Lock(), 0.0

    def carry(self, size):
        """Waits until the link has carried the earlier replies, and this one."""
        if self.bytes_per_second:
            with self._link:
                start = max(self._link_free_at, time.monotonic())
                end = self._link_free_at = start + size / self.bytes_per_second
            time.sleep(max(end - time.monotonic(), 0))

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # Clients hang up on purpose.


class Place:
    protocol, options_for = "s3", staticmethod(options_for)

    def __init__(self, proxy):
        self.proxy, self.url = proxy, f"{self.protocol}://data/{uuid.uuid4().hex}"
        self.options = self.options_for(proxy.server_port)

    def open(self, **options):

        return cw.open(self.url, storage_options={**self.options, **options})

    def write(self, schema, rows, **options):

        return write(self.url, schema, rows, storage_options=self.options, **options)

    @contextmanager
    def requests(self):
        """The requests made inside the block."""
        self.proxy.log = made = []
        yield made
        self.proxy.log = []

    def inject(self, faults, where, method="GET"):
        """Applies faults, one each, to the next requests whose path has `where` in it."""
        faults = iter(faults)
        self.proxy.fault = lambda request: (
            next(faults, None) if request.method == method and where in request.path else None
        )
