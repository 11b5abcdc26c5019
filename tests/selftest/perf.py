"""weft-perf --selftest, against weftd and against a mock of a server."""

import errno
import json

from harness import NID, main
from mock import (ADD, ANSWER_PORTAL, BRW, FULL, MAKE, NONE, PING, READ, REMOVE, WRITE, Message,
                  Mock, SelftestCase, pattern)

CLIENT = "8@shm"


def echo(server: Mock) -> None:
    request = server.request(PING)
    server.reply(CLIENT, request, "III", 0, *request.at(32, "II"))


def answer(server: Mock, service: int, status: int = 0) -> Message:
    request = server.request(service)
    server.reply(CLIENT, request, "I", status)
    return request


class Perf(SelftestCase):
    def test_each_test_adds_up_at_both_ends(self) -> None:
        self.serve(f"--nid {NID} --selftest")
        console = self.mock("9@shm")
        console.make(NID)
        result = self.measure(f"lat {NID} --selftest --iters 50")
        self.assert_has(result, iters=50, size=160, errors=0, selftest=True, server_wait=None)
        self.assertGreater(result["half_rtt_ns"]["min"], 0)
        self.assertRegex(self.assert_succeeded(self.execute(
            f"weft-perf rate {NID} --selftest --iters 3000 --depth 1024")),
            r"selftest ping message rate over shm .*\n.*\n +160 B +3000 ")
        sizes = [8 << power for power in range(18)]
        for op in "put", "get":
            results = self.measure(f"bw {NID} --selftest --op {op} --all --iters 20 --verify")
            self.assertEqual([(result["bytes"], result["verified"]) for result in results],
                             [(20 * size, True) for size in sizes])
        self.assert_has(console.stat(NID), put=20 * sum(sizes), fetched=20 * sum(sizes), errors=0)
        # The benchmark service shares the workers' events with it.
        self.assertTrue(self.measure(f"bw {NID} --iters 5 --verify")["verified"])

    def test_a_weftd_is_no_test_node_unless_asked(self) -> None:
        self.serve()
        self.assert_failed(self.execute(f"weft-perf lat {NID} --selftest --op-timeout 200ms"), 1,
                           "does not answer.*weftd --selftest")

    def test_requests_and_error_replies(self) -> None:
        server = self.mock(NID)
        for service in MAKE, ADD, REMOVE, PING, BRW:
            server.listen(service)

        def spoil(request: Message) -> None:
            server.do("put", CLIENT, ANSWER_PORTAL, request.at(32, "Q"), pattern(4088) + bytes(8))

        for arguments, asked, status, cause in (
                ("--op get --verify", (READ, 4096, FULL), 0, "verification failed.* read from"),
                ("--verify", (WRITE, 4096, FULL), errno.EBADMSG, "verification .* written to"),
                ("", (WRITE, 4096, NONE), errno.EBUSY, "refused a request: .*busy")):
            client = self.start(f"weft-perf bw {NID} --nid {CLIENT} --selftest --size 4k --iters 2 "
                                f"--json {arguments}")
            # A kernel serves only within a session, but it need not be this client's.
            answer(server, MAKE, status and errno.EBUSY)
            if status == 0:
                self.assertEqual([answer(server, ADD).at(64, "I8xB") for _ in range(2)],
                                 [(PING, 0), (BRW, 0)])
            echo(server)
            # The second is never answered, and must not keep the client waiting.
            request, _ = server.request(BRW), server.request(BRW)
            self.assertEqual(request.at(40, "III"), asked)
            if status == 0:
                spoil(request)
            server.reply(CLIENT, request, "I", status)
            if status == 0:
                answer(server, REMOVE)
            finished = self.finish(client)
            self.assert_failed(finished, 1, cause)
            self.assert_has(json.loads(finished.stdout), errors=1, verified=False)


if __name__ == "__main__":
    main(at_once=3)
