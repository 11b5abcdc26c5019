"""The benchmark service and weft-perf, each with a scripted node at the other end."""

import struct
from pathlib import Path

from harness import NID, Case, Process, main
from puppet import Puppet

HELLO_PORTAL, SESSION_PORTAL = 58, 59
OLD_HELLO_BYTES, HELLO_BYTES, WELCOME_BYTES = 80, 88, 424
AREA_BYTES = 7 << 20
REGION = 1
INVALID = 1
ECHO = 1
NEW_BYTES = 1


class Sessions(Case):
    def setUp(self) -> None:
        super().setUp()
        self.server = self.serve()
        self.client = Puppet(self, "8@shm", SESSION_PORTAL)

    def tearDown(self) -> None:
        self.client.close()
        super().tearDown()

    def hello(self, serial: int, probe_ms: int = 30000, receipt_bits: int = 0,
              echo_bits: int = 0, flags: int = 0) -> int:
        """Send a hello. Returns the match bits on which its welcome arrives."""
        bits = self.client.offer(WELCOME_BYTES)
        hello = struct.pack("<8s10Q", b"wfbench2", bits, receipt_bits, echo_bits, AREA_BYTES,
                            REGION, ECHO if echo_bits else 0, probe_ms, 1, serial, flags)
        self.client.do("put", NID, HELLO_PORTAL, 0, hello if flags else hello[:OLD_HELLO_BYTES])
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

    def assert_changing(self, messages: list[bytes], flags: int) -> None:
        """Each byte differs from message to message with NEW_BYTES, and never without."""
        self.assertEqual({len(set(values)) for values in zip(*messages, strict=True)},
                         {len(messages) if flags else 1})

    def test_echoes_have_new_bytes_if_the_hello_asks(self) -> None:
        for flags in 0, NEW_BYTES:
            echo_bits = self.client.offer(100, count=3)
            _, area_bits = self.welcome(self.hello(1 + flags, echo_bits=echo_bits, flags=flags))
            echoes = []
            for _ in range(3):
                self.client.do("ping", NID, SESSION_PORTAL, area_bits, bytes(100))
                echoes.append(self.client.take(echo_bits))
            self.assert_changing(echoes, flags)

    def test_gets_find_new_bytes_if_the_hello_asks(self) -> None:
        for flags in 0, NEW_BYTES:
            _, area_bits = self.welcome(self.hello(1 + flags, flags=flags))
            fetched = []
            for _ in range(3):
                self.client.do("get", NID, SESSION_PORTAL, area_bits, 100)
                fetched.append(self.client.take(area_bits))
            self.assert_changing(fetched, flags)

    def test_an_unknown_flag_is_refused(self) -> None:
        self.assertEqual(self.welcome(self.hello(1, flags=4))[0], INVALID)


class Client(Case):
    """weft-perf, with a scripted node as its server."""

    def greet(self, server: Puppet, arguments: str, status: int,
              area_bits: int = 0) -> tuple[Process, bytes]:
        """Start weft-perf and answer its hello. Returns the process and the hello."""
        server.do("sink", "-", HELLO_PORTAL, 0, HELLO_BYTES)
        server.sync()
        client = self.start(f"weft-perf {arguments} {NID} --nid 8@shm")
        hello = server.take(0, HELLO_PORTAL)
        server.do("put", "8@shm", SESSION_PORTAL, struct.unpack_from("<Q", hello, 8)[0],
                  struct.pack("<QQ", status, area_bits).ljust(WELCOME_BYTES, b"\0"))
        return client, hello

    def first_puts(self, arguments: str) -> tuple[bytes, list[bytes]]:
        """Returns the hello of a run with 4 KiB messages and depth 2, and its first four PUTs."""
        server = Puppet(self, NID, SESSION_PORTAL)
        area_bits = server.offer(4096, count=4)
        client, hello = self.greet(server, f"{arguments} --size 4k --iters 4 --depth 2", 0,
                                   area_bits)
        puts = [server.take(area_bits) for _ in range(4)]
        server.close()
        self.assert_failed(self.finish(client), 1, "stopped or died|nothing listens")
        return hello, puts

    def test_each_put_has_new_bytes(self) -> None:
        # With --rate the messages are timed singly, by the loop that lat uses too.
        for arguments in "bw", "rate --fragments 7", "bw --rewrite", "bw --rate 1m":
            with self.subTest(arguments):
                hello, puts = self.first_puts(arguments)
                self.assertEqual(struct.unpack("<32xQ40xQ", hello), (2 * 4096, NEW_BYTES))
                # No byte may keep its value for more than one message from each of two sources.
                self.assertLessEqual(max(values.count(value) for values in zip(*puts)
                                         for value in values), 2)

    def test_same_bytes_sends_one_buffer_and_the_hello_of_0_1_0(self) -> None:
        for arguments in "bw", "bw --rate 1m":
            with self.subTest(arguments):
                hello, puts = self.first_puts(f"{arguments} --same-bytes")
                self.assertEqual(struct.unpack("<32xQ40x", hello), (4096,))
                self.assertEqual(len(set(puts)), 1)

    def test_a_server_of_0_1_0_gets_advice(self) -> None:
        server = Puppet(self, NID, SESSION_PORTAL)
        client, _ = self.greet(server, "bw", INVALID)
        self.assert_failed(self.finish(client), 1, "0.1.0.*add --same-bytes")
        server.close()


if __name__ == "__main__":
    main(at_once=2)
