"""The other nodes of a selftest session, written from the protocol's offsets and not from weft."""

import struct
from dataclasses import dataclass
from typing import Any

from harness import Case
from puppet import Puppet

MAGIC, PING_MAGIC, PATTERN = 0xEEB0F00D, 0xBABEFACE, 0xEEB0EEB1EEB2EEB3
TEST_PORTAL, FRAMEWORK_PORTAL, ANSWER_PORTAL = 50, 51, 52
DEBUG, MAKE, REMOVE, BATCH, ADD, STAT, BRW, PING = 0, 1, 2, 3, 4, 5, 11, 12
TYPES = {DEBUG: 10, MAKE: 0, REMOVE: 2, BATCH: 4, ADD: 8, STAT: 6, BRW: 12, PING: 14}
RUN, STOP, QUERY = 1, 2, 3
READ, WRITE = 1, 2
NONE, SIMPLE, FULL, DISCARD = 1, 2, 3, 4
FOREVER = -1
NO_SESSION = (2**64 - 1, -1)
SESSION = (0x00020000C0000201, 77)
COUNTERS = ("ms batches dead brw_errors ping_errors errors rpcs_sent rpcs_received rpcs_dropped "
            "expired fetched put in_use peak lnet_errors sent received routed dropped "
            "bytes_sent bytes_received").split()

Session = tuple[int, int]


def nid_value(nid: str) -> int:
    address, network = nid.split("@")
    if network == "shm":
        return 240 << 48 | int(address)
    return 2 << 48 | int.from_bytes(bytes(map(int, address.split("."))), "big")


def portal_of(service: int) -> int:
    return FRAMEWORK_PORTAL if service < 10 else TEST_PORTAL


def pattern(length: int, order: str = "<") -> bytes:
    return struct.pack(f"{order}Q", PATTERN) * (length // 8) + bytes(length % 8)


@dataclass
class Message:
    """A message that weft sent. weft always sends little-endian."""

    raw: bytes

    def at(self, offset: int, layout: str = "I") -> Any:
        values = struct.unpack_from(f"<{layout}", self.raw, offset)
        return values[0] if len(values) == 1 else values

    @property
    def status(self) -> Any:
        return self.at(24)

    @property
    def session(self) -> Any:
        return self.at(28, "Qq")


class Mock(Puppet):
    """A scripted selftest node. Its messages use its byte `order`, `version` and `features`."""

    order, version, features = "<", 1, 1

    def encode(self, kind: int, layout: str, *fields: Any) -> bytes:
        return struct.pack(f"{self.order}III8xI{layout}", MAGIC, self.version, kind, self.features,
                           *fields).ljust(160, b"\0")

    def send(self, node: str, service: int, message: bytes) -> None:
        self.do("put", node, portal_of(service), service, message)

    def ask(self, node: str, service: int, layout: str, *fields: Any) -> int:
        """Send a request. Returns the match bits on which the reply arrives."""
        bits = self.offer(160)
        self.send(node, service, self.encode(TYPES[service], f"Q{layout}", bits, *fields))
        return bits

    def call(self, node: str, service: int, layout: str, *fields: Any) -> Message:
        reply = Message(self.take(self.ask(node, service, layout, *fields)))
        self.case.assertEqual((len(reply.raw), reply.at(0, "III")),
                              (160, (MAGIC, 1, TYPES[service] + 1)))
        return reply

    # As a client.

    def ping(self, node: str, sequence: int = 0) -> Message:
        return self.call(node, PING, "II", PING_MAGIC, sequence)

    def brw(self, node: str, bulk_bits: int, direction: int, length: int, check: int) -> Any:
        return self.call(node, BRW, "QIII", bulk_bits, direction, length, check).status

    def write(self, node: str, data: bytes, check: int) -> Any:
        return self.brw(node, self.offer(data), WRITE, len(data), check)

    # As a server.

    def listen(self, service: int, count: int = 64) -> None:
        self.do("sink", count, portal_of(service), service, 160)
        self.sync()

    def request(self, service: int) -> Message:
        return Message(self.take(service, portal_of(service)))

    def reply(self, node: str, request: Message, layout: str, *fields: Any) -> None:
        self.do("put", node, ANSWER_PORTAL, request.at(24, "Q"),
                self.encode(request.at(8) + 1, layout, *fields))

    # As a console.

    def make(self, node: str, session: Session = SESSION, force: int = 0,
             name: bytes = b"trial") -> Message:
        return self.call(node, MAKE, "QqI32s", *session, force, name)

    def remove(self, node: str, session: Session = SESSION) -> Message:
        return self.call(node, REMOVE, "Qq", *session)

    def debug(self, node: str) -> Message:
        return self.call(node, DEBUG, "Qq", *NO_SESSION)

    def add(self, node: str, servers: list[str] | None, brw: tuple[int, int, int] | None = None, *,
            loops: int = 1, concurrency: int = 1, batch: int = 1, stop_on_error: bool = False,
            session: Session = SESSION, service: int | None = None) -> Any:
        """Add a brw test of (direction, length, check), or a ping test. No servers: server role."""
        entries = [struct.pack(f"{self.order}QI", nid_value(nid), 12345) for nid in servers or []]
        pages = b"".join(b"".join(entries[first:first + 341]).ljust(4096, b"\0")
                         for first in range(0, len(entries), 341))
        bulk_bits = self.offer(pages[:12 * len(entries)] if self.features else pages)
        direction, length, check = brw or (0, 0, 0)
        layout, parameters = (("HHI", (direction, check, length)) if self.features else
                              ("III", (direction, length // 4096, check)))
        return self.call(node, ADD, f"QQqQIiIBBI{layout}", bulk_bits, *session, batch,
                         service or (BRW if brw else PING), loops, concurrency,
                         servers is not None, stop_on_error, len(entries), *parameters).status

    def batch(self, node: str, op: int, batch: int = 1, test: int = 0, force: int = 0,
              session: Session = SESSION) -> Message:
        return self.call(node, BATCH, "QqQIII", *session, batch, op, test, force)

    def active(self, node: str, batch: int = 1, test: int = 0) -> int:
        reply = self.batch(node, QUERY, batch, test)
        self.case.assertEqual(reply.status, 0)
        return int(reply.at(44))

    def await_batch_end(self, node: str, batch: int = 1) -> None:
        self.case.wait_until(lambda: self.active(node, batch) == 0, "the batch has ended")

    def run(self, node: str, batch: int = 1) -> None:
        self.case.assertEqual(self.batch(node, RUN, batch).status, 0)

    def stat(self, node: str, session: Session = SESSION) -> dict[str, int]:
        reply = self.call(node, STAT, "Qq", *session)
        self.case.assertEqual(reply.status, 0)
        return dict(zip(COUNTERS, reply.at(44, "10I2Q7I2Q")))


class SelftestCase(Case):
    def setUp(self) -> None:
        super().setUp()
        self.mocks: list[Mock] = []

    def tearDown(self) -> None:
        for mock in self.mocks:
            mock.close()
        super().tearDown()

    def mock(self, nid: str, port: int = 0) -> Mock:
        self.mocks.append(Mock(self, nid, ANSWER_PORTAL, port))
        return self.mocks[-1]
