"""MinIO on loopback, behind a proxy that adds 20 ms to each request."""

import multiprocessing
import sys
from contextlib import contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import servers


def run_proxy(target, pipe):
    with servers.Proxy(target, latency=0.02) as proxy:
        pipe.send(proxy.server_port)
        while True:
            proxy.bytes_per_second = pipe.recv()
            log, proxy.log = proxy.log, []
            pipe.send([(request.path, request.size) for request in log])


@contextmanager
def slow_bucket(folder):
    """Options that go through the proxy and past it, and a function for the requests since.

    That function also limits the link until its next call, if given `bytes_per_second`.
    """
    with servers.s3_server(folder / "s3") as port:
        ours, theirs = multiprocessing.Pipe()
        proxy = multiprocessing.Process(target=run_proxy, args=(port, theirs), daemon=True)
        proxy.start()

        def requests(bytes_per_second=None):
            ours.send(bytes_per_second)
            return ours.recv()

        try:
            yield servers.options_for(ours.recv()), servers.options_for(port), requests
        finally:
            proxy.kill()
