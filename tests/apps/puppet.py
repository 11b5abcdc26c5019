"""An LNet node that a test speaks for, message by message."""

import itertools
import queue
import threading
from collections import defaultdict

from harness import BUILD, PATIENCE_S, Case, Process


class Puppet:
    """Its entries are on `portal`."""

    def __init__(self, case: Case, nid: str, portal: int, port: int = 0) -> None:
        self.case, self.nid, self.portal = case, nid, portal
        self.bits = itertools.count(1)
        self.process: Process = case.start([str(BUILD / "tests/apps/puppet"), nid, str(port)])
        assert self.process.stdout is not None
        if self.process.stdout.readline() != b"ready\n":
            case.fail(f"the puppet did not start: {case.finish(self.process).stderr}")
        self.lock = threading.Lock()
        self.mail: dict[tuple[int, int], queue.Queue[bytes]] = defaultdict(queue.Queue)
        self.reader = threading.Thread(target=self.sort_mail, daemon=True)
        self.reader.start()

    def close(self) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()
        self.case.assertEqual(self.process.wait(PATIENCE_S), 0)
        self.reader.join()

    def box(self, portal: int, bits: int) -> queue.Queue[bytes]:
        with self.lock:
            return self.mail[portal, bits]

    def sort_mail(self) -> None:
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
        return self.box(portal or self.portal, bits).get(timeout=PATIENCE_S)

    def offer(self, data: bytes | int, count: int = 1) -> int:
        """Bytes to fetch, or room for so many. Returns the match bits."""
        bits = next(self.bits)
        self.do("source" if isinstance(data, bytes) else "sink", count, self.portal, bits, data)
        return bits

    def sync(self) -> None:
        """Commands are obeyed in order, so this one's outcome shows that the others have been."""
        bits = self.offer(1)
        self.do("put", self.nid, self.portal, bits, b"x")
        self.take(bits)
