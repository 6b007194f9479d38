"""`hexgate serve` in a process of its own, for benchmarks to ask."""

import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

from hexgate import Control
from hexgate.server.access import Access, new_holder

HEXGATE = (sys.executable, "-m", "hexgate")


@contextmanager
def server():
    """Gives an admin's client, and a clock of the server's CPU time, which only Linux has."""
    token = Access(Control()).create_key(new_holder("dana", admin=True), by="benchmark")
    command = [*HEXGATE, "serve", "--port", "0", "--no-link"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url, headers = process.stdout.readline().split()[-1], {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:
                client.get("/healthz")
                # This is the id that clock_getcpuclockid(3) gives.
                yield client, lambda: time.clock_gettime(~process.pid << 3 | 2)
        finally:
            process.terminate()


def wait_for_index(client):
    while client.get("/api/decisions?limit=1").json()["behind"]:
        time.sleep(0.25)
