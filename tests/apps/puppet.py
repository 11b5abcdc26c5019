"""Drives puppet.c: an LNet node whose every PUT, GET and entry the test scripts."""

import itertools
import queue
import threading
from collections import defaultdict

from harness import BUILD, WAIT_LIMIT_S, Case, Process


class Puppet:
    """One scripted node. offer() and take() use `portal` by default."""

    def __init__(self, case: Case, nid: str, portal: int, port: int = 0) -> None:
        self.case, self.nid, self.portal = case, nid, portal
        self.bits = itertools.count(1)
        self.process: Process = case.start([str(BUILD / "tests/apps/puppet"), nid, str(port)])
        assert self.process.stdout is not None
        if self.process.stdout.readline() != b"ready\n":
            case.fail(f"the puppet did not start: {case.finish(self.process).stderr}")
        self.lock = threading.Lock()
        self.received: dict[tuple[int, int], queue.Queue[bytes]] = defaultdict(queue.Queue)
        self.reader = threading.Thread(target=self.read_output, daemon=True)
        self.reader.start()

    def close(self) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()
        self.case.assertEqual(self.process.wait(WAIT_LIMIT_S), 0)
        self.reader.join()

    def box(self, portal: int, bits: int) -> queue.Queue[bytes]:
        with self.lock:
            return self.received[portal, bits]

    def read_output(self) -> None:
        assert self.process.stdout is not None
        for line in self.process.stdout:
            verb, portal, bits, data = line.decode().split(" ")
            if verb != "failed":
                self.box(int(portal), int(bits)).put(bytes.fromhex(data))

    def do(self, verb: str, whom: str | int, portal: int, bits: int, data: bytes | int) -> None:
        assert self.process.stdin is not None
        text = data.hex() if isinstance(data, bytes) else data
        self.process.stdin.write(f"{verb} {whom} {portal} {bits} {text}\n".encode())
        self.process.stdin.flush()

    def take(self, bits: int, portal: int | None = None) -> bytes:
        return self.box(portal or self.portal, bits).get(timeout=WAIT_LIMIT_S)

    def offer(self, data: bytes | int, count: int = 1) -> int:
        """Post `data` for a GET or, given a length, a sink for `count` PUTs. Returns the bits."""
        bits = next(self.bits)
        self.do("source" if isinstance(data, bytes) else "sink", count, self.portal, bits, data)
        return bits

    def sync(self) -> None:
        """Wait until all earlier commands have run, by sending a PUT to this node itself."""
        bits = self.offer(1)
        self.do("put", self.nid, self.portal, bits, b"x")
        self.take(bits)
