"""The benchmark service, with a client whose messages come late or not at all."""

import struct
from pathlib import Path

from harness import NID, Case, main
from puppet import Puppet

HELLO_PORTAL, SESSION_PORTAL = 58, 59
HELLO_BYTES, WELCOME_BYTES = 80, 424
AREA_BYTES = 7 << 20
REGION = 1
INVALID = 1


class Sessions(Case):
    def setUp(self) -> None:
        super().setUp()
        self.server = self.serve()
        self.client = Puppet(self, "8@shm", SESSION_PORTAL)

    def tearDown(self) -> None:
        self.client.close()
        super().tearDown()

    def hello(self, serial: int, probe_ms: int = 30000, receipt_bits: int = 0) -> int:
        """Send a hello. Returns the match bits on which its welcome arrives."""
        bits = self.client.offer(WELCOME_BYTES)
        self.client.do("put", NID, HELLO_PORTAL, 0, struct.pack(
            "<8s9Q", b"wfbench2", bits, receipt_bits, 0, AREA_BYTES, REGION, 0, probe_ms, 1,
            serial))
        return bits

    def welcome(self, bits: int) -> tuple[int, ...]:
        """Wait for a welcome. Returns its status and the area's match bits."""
        return struct.unpack_from("<QQ", self.client.take(bits))

    def regions(self) -> int:
        return Path(f"/proc/{self.server.pid}/maps").read_text().count("memfd:")

    def test_a_session_lasts_while_its_client_acknowledges(self) -> None:
        receipts = self.client.offer(0, count=5)
        self.assertEqual(self.welcome(self.hello(1, 100, receipts))[0], 0)
        held = self.regions()
        for _ in range(5):
            self.client.take(receipts)
        # Further probes get no ACK, while the connection stays up as it would with a router.
        self.wait_until(lambda: self.regions() < held, "the area is freed")

    def test_a_late_hello_does_not_end_the_session_of_the_next(self) -> None:
        _, area_bits = self.welcome(self.hello(2))
        late = self.hello(1)
        self.assertEqual(self.welcome(self.hello(3, probe_ms=0))[0], INVALID)
        self.client.do("get", NID, SESSION_PORTAL, area_bits, 8)
        self.assertEqual(len(self.client.take(area_bits)), 8)
        self.assertTrue(self.client.box(SESSION_PORTAL, late).empty())


class Client(Case):
    """weft-perf, with a scripted node as its server."""

    def test_rewrite_changes_the_source_before_each_put(self) -> None:
        server = Puppet(self, NID, SESSION_PORTAL)
        server.do("sink", "-", HELLO_PORTAL, 0, HELLO_BYTES)
        area_bits = server.offer(4096, count=4)
        server.sync()
        client = self.start(f"weft-perf bw {NID} --nid 8@shm --size 4k --iters 4 --depth 2 "
                            "--rewrite")
        (welcome_bits,) = struct.unpack_from("<Q", server.take(0, HELLO_PORTAL), 8)
        server.do("put", "8@shm", SESSION_PORTAL, welcome_bits,
                  struct.pack("<QQ", 0, area_bits).ljust(WELCOME_BYTES, b"\0"))
        self.assertEqual([set(server.take(area_bits)) for _ in range(4)], [{0}, {1}, {2}, {3}])
        server.close()
        self.assert_failed(self.finish(client), 1, "stopped or died|nothing listens")


if __name__ == "__main__":
    main(at_once=2)
