"""weftd as a test node, among mocks of a console, a client and a server."""

import errno
import itertools
import signal
import time

from harness import CORES, free_port, main
from mock import (ANSWER_PORTAL, BRW, DISCARD, FOREVER, FULL, MAKE, NO_SESSION, NONE, PING,
                  PING_MAGIC, QUERY, READ, RUN, SESSION, SIMPLE, STAT, STOP, WRITE, Message,
                  SelftestCase, pattern)

A, B, CONSOLE = "7@shm", "8@shm", "9@shm"
OTHER = (SESSION[0], SESSION[1] + 1)
MIB = 1 << 20
WORKERS = f"-l {','.join(map(str, CORES[:2]))} --"

# Captured between two Lustre 2.17.0 nodes, without trailing zeros: (service, request, reply).
HEADER = "0df0b0ee01000000{:02x}000000000000000000000001000000"
KERNEL_SESSION = "010200c0000002003665000000000000"
CAPTURED = [
    (1, HEADER.format(0) + f"020000000000999b{KERNEL_SESSION}0000000073",
     HEADER.format(1) + f"00000000{KERNEL_SESSION}64"),
    (4, HEADER.format(8) + f"060000000000999b0000000000000000{KERNEL_SESSION}0200000000000000"
     "0b0000000100000001000000000100000000020003000008",
     HEADER.format(9) + f"00000000{KERNEL_SESSION}"),
    (12, HEADER.format(14) + "170000000000999bcefabeba01000000a59b2e6b00000000605a5905",
     HEADER.format(15) + "00000000cefabeba01"),
    (11, HEADER.format(12) + "110000000000999b120000000000999b020000000008000003",
     HEADER.format(13)),
    (2, HEADER.format(2) + f"230000000000999b{KERNEL_SESSION}",
     HEADER.format(3) + "00000000" + "ff" * 16),
]


def changed(data: bytes, at: int) -> bytes:
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1:]


class Node(SelftestCase):
    def begin(self, arguments: str = "", eal: str = "") -> None:
        self.node = self.serve(f"{eal} --nid {A} --selftest {arguments}")
        self.console = self.mock(CONSOLE)

    def test_a_kernels_requests_get_a_kernels_replies(self) -> None:
        self.begin()
        self.console.do("source", "-", ANSWER_PORTAL, 0x9B99000000000012, pattern(2048))
        for service, request, reply in CAPTURED:
            message = Message(bytes.fromhex(request).ljust(160, b"\0"))
            self.console.do("sink", "-", ANSWER_PORTAL, message.at(24, "Q"), 160)
            self.console.send(A, service, message.raw)
            self.assertEqual(self.console.take(message.at(24, "Q")),
                             bytes.fromhex(reply).ljust(160, b"\0"))

    def test_one_session_at_a_time(self) -> None:
        self.begin()
        console = self.console
        for console.order in "<>":
            for reply in console.debug(A), console.remove(A), console.batch(A, RUN):
                self.assertEqual((reply.status, reply.session), (errno.ESRCH, NO_SESSION))
            self.assertEqual(console.make(A, NO_SESSION).status, errno.EINVAL)
            self.assertEqual(console.make(A, name=b"n" * 32).at(24, "IQqI"), (0, *SESSION, 100))
            self.assertEqual(console.debug(A).at(24, "IQqII32s"),
                             (0, *SESSION, 100, 0, b"n" * 31 + b"\0"))
            self.assertEqual(console.make(A, OTHER).at(24, "IQq4x2s"),
                             (errno.EBUSY, *SESSION, b"nn"))
            self.assertEqual(console.remove(A, OTHER).status, errno.EBUSY)
            self.assertEqual(console.call(A, STAT, "Qq", *OTHER).status, errno.ESRCH)
            for _ in range(2):
                self.assertEqual(console.make(A, OTHER, force=1).at(24, "IQq"), (0, *OTHER))
            self.assertEqual([console.remove(A, OTHER).session for _ in range(2)],
                             [OTHER, NO_SESSION])

    def test_a_session_lasts_only_while_its_console_speaks(self) -> None:
        self.begin("--selftest-timeout 1")
        console = self.console
        self.assertEqual(console.make(A).at(44), 1)
        self.wait_until(lambda: console.stat(A)["ms"] > 1100, "the timeout has passed once")
        # Each request keeps the session alive, so wait longer before each check.
        for silence in 1.1, 3, 20:
            time.sleep(silence)
            if console.debug(A).status == errno.ESRCH:
                return
        self.fail("the session outlived its timeout")

    def test_versions_and_features(self) -> None:
        self.begin()
        console = self.console
        console.features = 3
        for reply in console.make(A), console.ping(A), console.remove(A):
            self.assertEqual(reply.at(20, "II"), (1, errno.EPROTO))
        console.features = 0
        self.assertEqual(console.ping(A).at(20, "II"), (0, 0))
        self.assertEqual(console.write(A, pattern(4104), FULL), errno.EINVAL)
        self.assertEqual(console.make(A).at(20, "II"), (0, 0))
        console.features = 1
        self.assertEqual(console.remove(A).at(20, "II"), (0, errno.EPROTO))
        self.assertEqual(console.debug(A).at(20, "II"), (0, 0))
        console.version = 2
        self.assertEqual([console.debug(A).status, console.ping(A).status], [errno.EPROTO] * 2)

    def test_serving_brw_in_each_mode_and_byte_order(self) -> None:
        self.begin()
        client = self.console
        for client.order in "<>":
            self.assertEqual(client.ping(A, 5).at(24, "III"), (0, PING_MAGIC, 5))
            for length in 8, 4099, MIB:
                bits = client.offer(length)
                self.assertEqual(client.brw(A, bits, READ, length, SIMPLE), 0)
                self.assertTrue(client.take(bits) == pattern(MIB)[:length])
                self.assertEqual(client.write(A, pattern(length, client.order), FULL), 0)
            good = pattern(8200, client.order)
            for at, fails in (0, True), (8, False), (4095, True), (6000, False), (8199, True):
                self.assertEqual([client.write(A, changed(good, at), check)
                                  for check in (NONE, SIMPLE, FULL, DISCARD)],
                                 [0, errno.EBADMSG if fails else 0, errno.EBADMSG, 0], at)
        self.assertEqual(client.write(A, pattern(64, "<"), FULL), errno.EBADMSG)
        # The source is shorter than the request says, so the node's GET fails.
        self.assertEqual(client.brw(A, client.offer(pattern(8, ">")), WRITE, 4096, FULL), errno.EIO)
        for request in ((0, 8, FULL), (3, 8, FULL), (READ, 0, FULL), (READ, MIB + 1, FULL),
                        (READ, 8, 5)):
            self.assertEqual(client.brw(A, 0, *request), errno.EINVAL, request)

    def test_what_is_no_request_gets_no_reply(self) -> None:
        self.begin()
        console = self.console
        console.make(A)
        bits = console.offer(160)
        ping = console.encode(14, "QI", bits, PING_MAGIC)
        nonsense = [(PING, ping[:159]), (PING, ping + b"x"), (PING, b""), (PING, changed(ping, 0)),
                    (PING, changed(ping, 8)), (PING, changed(ping, 32)), (BRW, ping), (MAKE, ping),
                    (13, ping), (6, console.encode(16, "Q", bits))]
        for service, message in nonsense:
            console.send(A, service, message)
        self.wait_until(lambda: console.stat(A)["rpcs_dropped"] == len(nonsense), "all are counted")
        self.assertEqual(console.ping(A).status, 0)
        self.assertTrue(console.box(ANSWER_PORTAL, bits).empty())

    def test_tests_that_are_refused(self) -> None:
        self.begin()
        console = self.console
        self.assertEqual(console.add(A, None), errno.ENOENT)
        console.make(A)
        for status in (console.add(A, None, loops=0), console.add(A, None, concurrency=0),
                       console.add(A, None, concurrency=1025), console.add(A, None, service=5),
                       console.add(A, []),
                       # A kernel server would crash on some of these.
                       *(console.add(A, [B], brw) for brw in (
                           (WRITE, 12, FULL), (READ, 0, FULL), (READ, MIB + 8, FULL),
                           (0, 8, FULL), (3, 8, FULL), (READ, 8, 0), (READ, 8, 5)))):
            self.assertEqual(status, errno.EINVAL)
        self.assertEqual(console.batch(A, RUN).status, errno.ENOENT)
        self.assertEqual(console.add(A, [B] * 17, concurrency=1024), errno.ENOMEM)
        self.assertEqual([console.add(A, [B] * 9, concurrency=1024) for _ in range(2)],
                         [0, errno.ENOMEM])
        self.assertEqual(console.batch(A, 4).status, errno.EINVAL)
        self.assertEqual(console.batch(A, QUERY, test=2).status, errno.ENOENT)

    def test_a_client_checks_its_servers_replies(self) -> None:
        self.begin()
        server = self.console
        server.order = ">"
        server.make(A)
        server.listen(PING)
        server.listen(BRW)
        self.assertEqual(server.add(A, [CONSOLE], loops=3), 0)
        server.run(A)
        for slip in 0, 1, 0:
            request = server.request(PING)
            self.assertEqual(server.add(A, None), errno.EBUSY)
            server.reply(A, request, "III", 0, request.at(32), request.at(36) + slip)
        server.await_batch_end(A)

        self.assertEqual(server.add(A, [CONSOLE], (READ, 8192, FULL), loops=5, batch=2), 0)
        server.run(A, 2)
        good = pattern(8192, ">")
        for data in good, changed(good, 5000), good[:4096], None, good:
            request = server.request(BRW)
            self.assertEqual(request.at(40, "III"), (READ, 8192, FULL))
            # Send the reply before the bulk, as happens on tcp when it overtakes.
            server.reply(A, request, "I", errno.EIO if data is None else 0)
            if data is not None:
                server.do("put", A, ANSWER_PORTAL, request.at(32, "Q"), data)
        server.await_batch_end(A, 2)

        self.assertEqual(server.add(A, [CONSOLE], (WRITE, 4104, DISCARD), loops=FOREVER, batch=3,
                                    stop_on_error=True), 0)
        server.run(A, 3)
        request = server.request(BRW)
        self.assertEqual(request.at(40, "III"), (WRITE, 4104, NONE))
        server.do("get", A, ANSWER_PORTAL, request.at(32, "Q"), 4104)
        self.assertEqual(server.take(request.at(32, "Q")), pattern(4104))
        server.reply(A, request, "I", errno.EBADMSG)
        server.await_batch_end(A, 3)
        self.assert_has(server.stat(A), ping_errors=1, brw_errors=4, rpcs_sent=9, batches=0)
        self.assertEqual(server.debug(A).at(48), 3)

    def test_stopping_waits_for_answers_unless_forced(self) -> None:
        self.begin()
        console = self.console
        console.make(A)
        console.listen(BRW)
        console.add(A, None)
        console.add(A, [CONSOLE], (READ, MIB, NONE), loops=FOREVER, concurrency=3)
        console.run(A)
        requests = [console.request(BRW) for _ in range(3)]
        self.assertEqual(console.batch(A, STOP).status, 0)
        self.assertEqual([console.active(A, test=test) for test in range(3)], [1, 0, 3])
        console.reply(A, requests[0], "I", errno.EIO)
        self.wait_until(lambda: console.active(A, test=2) == 2, "one loop has ended")
        console.make(A, OTHER, force=1)
        self.wait_until(lambda: console.stat(A, OTHER)["dead"] == 0, "the old session is gone")
        self.assert_has(console.stat(A, OTHER), rpcs_sent=3, brw_errors=0)

    def test_each_of_a_long_list_of_servers_is_tried(self) -> None:
        self.begin()
        console = self.console
        console.listen(BRW)
        # The first is not there, and the last one's entry is on the list's second page.
        servers = ["1000@shm", *[A] * 340, CONSOLE]
        for console.features in 0, 1:
            console.make(A)
            self.assertEqual(console.add(A, servers, (READ, 8192, FULL)), 0)
            before = console.stat(A)["put"]
            console.run(A)
            request = console.request(BRW)
            self.assertEqual(request.at(20, "I20xI"), (console.features, 8192))
            console.reply(A, request, "I", errno.EIO)
            console.await_batch_end(A)
            self.assert_has(console.stat(A), brw_errors=2, put=before + 340 * 8192)
            console.remove(A)

    def test_a_flood_is_refused_and_stalls_nobody_else(self) -> None:
        self.begin()
        flooder = self.mock(B)
        bits = flooder.offer(160, 5000)
        # The flooder posts no bulk, so each of the node's GETs keeps its sink until it times out.
        request = flooder.encode(12, "QQIII", bits, 0, WRITE, 64, NONE)
        for _ in range(5000):
            flooder.send(A, BRW, request)
        self.assertEqual(Message(flooder.take(bits)).status, errno.EBUSY)
        self.assertEqual(self.console.write(A, pattern(65536), FULL), 0)
        flooder.close()

    def test_two_nodes_with_several_workers_count_alike(self) -> None:
        self.begin(eal=WORKERS)
        self.serve(f"{WORKERS} --nid {B} --selftest")
        console = self.console
        loads = list(itertools.product((READ, WRITE), ((MIB, 3), (4104, 600))))
        for node, server in (A, B), (B, A):
            console.make(node)
            self.assertEqual(console.add(node, [server], loops=2, concurrency=1024), 0)
            for direction, (length, concurrency) in loads:
                self.assertEqual(console.add(node, [server], (direction, length, FULL), loops=2,
                                             concurrency=concurrency), 0)
        before = console.stat(A)
        for node in A, B:
            console.run(node)
        for node in A, B:
            console.await_batch_end(node)
        rpcs, bulk = 2 * (1024 + 2 * 603), 2 * (3 * MIB + 600 * 4104)
        for node in A, B:
            self.assert_has(console.stat(node), ping_errors=0, brw_errors=0, errors=0,
                            rpcs_sent=rpcs, put=bulk, fetched=bulk + 5 * 12)

        def rates_are_true() -> bool:
            """Check the counters behind lst stat's rates, allowing for the console's own RPCs."""
            grown = {key: count - before[key] for key, count in console.stat(A).items()}
            polls = grown["rpcs_received"] - rpcs
            return all(grown[f"bytes_{way}"] == 2 * bulk + 160 * (2 * rpcs + polls) and
                       grown[way] == 2 * rpcs + 3 * 2 * 603 + polls for way in ("sent", "received"))

        # A worker counts a message only after it has left.
        self.wait_until(rates_are_true, "every message is counted once")

        self.assertEqual(console.add(A, [B], (READ, MIB, FULL), loops=FOREVER, concurrency=8,
                                     batch=2), 0)
        console.run(A, 2)
        self.wait_until(lambda: console.stat(A)["rpcs_sent"] > rpcs + 20, "it is under way")
        for process in self.servers:
            process.terminate()
            self.assert_succeeded(self.finish(process))

    def test_a_session_over_tcp(self) -> None:
        port = free_port()
        nodes = "127.0.0.2@tcp", "127.0.0.3@tcp"
        console = self.mock("127.0.0.1@tcp", port)
        for node, server in nodes, nodes[::-1]:
            self.serve(f"--nid {node} --port {port} --selftest")
            console.make(node)
            for brw in None, *itertools.product((READ, WRITE), (4096, MIB), (FULL,)):
                self.assertEqual(console.add(node, [server], brw, loops=3, concurrency=8), 0)
        for node in nodes:
            console.run(node)
        for node in nodes:
            console.await_batch_end(node)
        for node in nodes:
            self.assert_has(console.stat(node), ping_errors=0, brw_errors=0, rpcs_sent=120,
                            put=24 * (4096 + MIB))

    def test_shutdown_finishes_the_rpcs_under_way(self) -> None:
        self.begin()
        client = self.mock(B)
        self.console.make(A)
        bits = client.offer(160, 200)
        requests = [client.encode(12, "QQIII", bits, client.offer(pattern(4096)), WRITE, 4096, FULL)
                    for _ in range(200)]
        self.assertEqual(client.ping(A).status, 0)
        # The requests come while the node is frozen, and their bulk only after its signal.
        self.node.send_signal(signal.SIGSTOP)
        for request in requests:
            client.send(A, BRW, request)
        client.sync()
        client.process.send_signal(signal.SIGSTOP)
        self.node.send_signal(signal.SIGCONT)
        asked = itertools.count(3)
        self.wait_until(lambda: self.console.stat(A)["rpcs_received"] == next(asked) + 200,
                        "it has them all")
        self.node.terminate()
        client.process.send_signal(signal.SIGCONT)
        self.assert_succeeded(self.finish(self.node))
        self.assertEqual({Message(client.take(bits)).status for _ in requests}, {0})


if __name__ == "__main__":
    main(at_once=4)
