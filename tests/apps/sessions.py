"""The benchmark service, with a client whose messages come late or not at all."""

import struct
from pathlib import Path

from harness import NID, Case, main
from puppet import Puppet

HELLO_PORTAL, SESSION_PORTAL = 58, 59
WELCOME_BYTES = 424
AREA_BYTES = 7 << 20
REGION = 1


class Sessions(Case):
    def setUp(self) -> None:
        super().setUp()
        self.server = self.serve()
        self.client = Puppet(self, "8@shm", SESSION_PORTAL)

    def tearDown(self) -> None:
        self.client.close()
        super().tearDown()

    def hello(self, serial: int, probe_ms: int = 30000, receipt_bits: int = 0) -> int:
        """Returns the bits that its welcome comes to."""
        bits = self.client.offer(WELCOME_BYTES)
        self.client.do("put", NID, HELLO_PORTAL, 0, struct.pack(
            "<8s9Q", b"wfbench2", bits, receipt_bits, 0, AREA_BYTES, REGION, 0, probe_ms, 1,
            serial))
        return bits

    def welcome(self, bits: int) -> tuple[int, ...]:
        """The verdict and the area's bits."""
        return struct.unpack_from("<QQ", self.client.take(bits))

    def regions(self) -> int:
        return Path(f"/proc/{self.server.pid}/maps").read_text().count("memfd:")

    def test_a_session_lasts_while_its_client_acknowledges(self) -> None:
        receipts = self.client.offer(0, count=5)
        self.assertEqual(self.welcome(self.hello(1, 100, receipts))[0], 0)
        held = self.regions()
        for _ in range(5):
            self.client.take(receipts)
        # The connection stays up, as a router's would.
        self.wait_until(lambda: self.regions() < held, "the area is freed")

    def test_a_late_hello_does_not_end_the_session_of_the_next(self) -> None:
        _, area_bits = self.welcome(self.hello(2))
        late = self.hello(1)
        self.assertNotEqual(self.welcome(self.hello(3, probe_ms=0))[0], 0)
        self.client.do("get", NID, SESSION_PORTAL, area_bits, 8)
        self.assertEqual(len(self.client.take(area_bits)), 8)
        self.assertTrue(self.client.box(SESSION_PORTAL, late).empty())


if __name__ == "__main__":
    main(at_once=2)
