"""Targets that die, restart, stall or fail, and clients and gateways that are stopped."""

import os
import signal
import time
from pathlib import Path

import nbd_raw as nbd
from harness import BUILD, free_port, main, proc_stat
from nbd_case import GatewayCase
from nbd_raw import MIB, Client

LOSS = "may be gone"


def descriptors(pid: int) -> int:
    """Count open descriptors, except memfds: the pool never shrinks."""
    try:
        return sum("memfd:" not in os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir())
    except FileNotFoundError:
        return -1


class Failures(GatewayCase):
    def start_on_file(self) -> None:
        self.disk = self.make_file("disk", 16 * MIB)
        self.start_both("disk")

    def start_with_hold(self, hold: str) -> None:
        self.start_gateway(f"--hold {hold}")
        self.start_target()
        self.wait_until(lambda: bool(self.logged("opened")), "it has opened the export")

    def restart(self, store: str = "disk") -> None:
        self.kill(self.target)
        self.start_target(store)

    def freeze_target(self) -> None:
        self.target.send_signal(signal.SIGSTOP)
        self.wait_until(lambda: proc_stat(self.target.pid)[0] == "T", "the target has stopped")

    def start_faulty_target(self) -> None:
        self.target = self.start([str(BUILD / "tests/nbd/faulty-target")])
        self.servers.append(self.target)

    def assert_lost(self, old: Client, cause: str) -> None:
        for client in old, self.attach():
            self.assertEqual([client.ask(nbd.READ, 0, 4).error, client.write(0, b"more"),
                              client.ask(nbd.READ, 0, 8 * MIB).error, client.ask(nbd.FLUSH).error,
                              client.ask(nbd.STATUS, 0, 4).error], [nbd.EIO] * 5)
        (line,) = self.logged(LOSS)
        self.assertRegex(line, f"{cause}.*restart of weft-nbd accepts")

    def check_kills_under_fio(self, kills: int) -> None:
        self.start_on_file()
        fio = self.start_verifying_fio("--size=16m --loops=1000000 --verify_backlog=64 --fsync=200 "
                                       "--trigger-file=enough --trigger=true")
        for _ in range(kills):
            self.await_answers(150, fio)
            self.restart()
        self.await_answers(300, fio)
        (self.folder / "enough").touch()
        self.assert_verified(fio)
        self.assertEqual(len(self.logged(" again: ")), kills)

    def test_ten_kills_under_fio(self) -> None:
        self.check_kills_under_fio(10)

    def test_kills_under_fio_over_tcp(self) -> None:
        self.nid, self.fabric = "127.0.0.1@tcp", f"--port {free_port()}"
        self.access = ",allow=127.0.0.1@tcp,insecure"
        self.check_kills_under_fio(3)

    def test_fio_killed_in_mid_write(self) -> None:
        def holdings() -> tuple[int, ...]:
            counts = self.counts()
            return (descriptors(self.gateway.pid), descriptors(self.target.pid),
                    *(counts[name] for name in ("clients", "buffers", "calls", "waiting", "ops",
                                                "entries")))

        self.start_on_file()
        client = self.attach()
        self.assertEqual(client.write(0, b"warm"), 0)
        self.await_counts(ops=0)
        start = holdings()
        fio = self.start_fio("--rw=randwrite --bsrange=4k-4m --iodepth=32 --size=16m "
                             "--time_based --runtime=1h")
        self.await_answers(50, fio)
        self.freeze_target()
        self.wait_until(lambda: self.counts()["calls"] > 0, "writes are under way")
        self.kill(fio)
        self.target.send_signal(signal.SIGCONT)
        self.wait_until(lambda: holdings() == start, f"it holds {start} again")
        self.assertEqual((client.write(0, b"next"), client.read(0, 4)), (0, b"next"))

    def test_a_killed_clients_writes_end_before_the_next_client_starts(self) -> None:
        self.start_on_file()
        old = self.attach()
        self.assertEqual(old.write(0, b"1st"), 0)
        self.freeze_target()
        old.send_write(0, b"2nd" * 10000)
        self.await_counts(calls=1)
        old.close()
        new = self.connect().greet()
        new.socket.sendall(b"IHAVEOPT\0\0\0\7" + nbd.string(nbd.export()) +
                           new.header(nbd.WRITE, 0, 3) + b"3rd")
        self.counts()
        self.assert_has(self.counts(), clients=2, calls=1)
        self.target.send_signal(signal.SIGCONT)
        self.assertEqual((new.answers(nbd.GO)[-1][0], new.receive().error), (nbd.ACK, 0))
        self.assertEqual(new.read(0, 6), b"3rd2nd")

    def test_a_stalled_target_stops_the_reading(self) -> None:
        self.start_both()
        clients = [self.attach() for _ in range(5)]
        self.freeze_target()
        for client in clients:
            client.socket.sendall(b"".join(client.header(nbd.READ, 0, 1) for _ in range(500)))
        self.await_counts(calls=255, waiting=5 * 64 - 255, buffers=5 * 64)
        self.target.send_signal(signal.SIGCONT)
        for client in clients:
            self.assertEqual([client.receive().data() for _ in range(500)], [b"\0"] * 500)

    def test_a_client_has_few_calls_without_data(self) -> None:
        self.start_both()
        client = self.attach()
        self.freeze_target()
        client.socket.sendall(b"".join(client.header(nbd.ZERO, 0, MIB) for _ in range(64)))
        self.await_counts(calls=8)
        self.target.send_signal(signal.SIGCONT)
        self.assertEqual([client.receive().error for _ in range(64)], [0] * 64)

    def test_a_failed_writes_buffer_is_free_at_once(self) -> None:
        self.start_with_hold("300ms")
        client = self.attach()
        # On a busy machine, a target that is there can miss so short a deadline too.
        self.wait_until(lambda: client.write(0, bytes(MIB)) == 0, "a write succeeds")
        self.freeze_target()
        self.assertEqual([client.write(0, b"x" * MIB), client.write(MIB, b"y" * MIB)], [nbd.EIO] * 2)
        self.await_counts(buffers=0, calls=0, waiting=0)
        self.target.send_signal(signal.SIGCONT)
        replies: list[nbd.Reply] = []

        def read_succeeds() -> bool:
            replies.append(client.ask(nbd.READ, 0, MIB))
            return replies[-1].error == 0

        self.wait_until(read_succeeds, "it recovers")
        # The second write reused the buffer of the first, whose range must not get its data.
        self.assertLessEqual(set(replies[-1].data()), set(b"\0x"))

    def test_a_fresh_request_is_held_in_full_after_another_has_failed(self) -> None:
        self.start_with_hold("1s")
        client = self.attach()
        self.freeze_target()
        client.send(nbd.READ, 0, 1)
        time.sleep(0.7)
        client.send(nbd.READ, 1, 1)
        self.assertEqual(client.receive().error, nbd.EIO)
        self.counts()
        start = time.monotonic()
        client.send(nbd.READ, 2, 1)
        self.assertEqual([client.receive().error, client.receive().error], [nbd.EIO] * 2)
        self.assertGreater(time.monotonic() - start, 0.9)
        self.target.send_signal(signal.SIGCONT)

    def test_a_stalled_client_does_not_prevent_the_last_flush(self) -> None:
        self.start_on_file()
        client = self.attach()
        self.assertEqual(client.write(0, b"unflushed"), 0)
        client.send(nbd.READ, 0, 16 * MIB)
        client.take(1)
        self.gateway.terminate()
        finished = self.finish(self.gateway)
        self.assert_succeeded(finished)
        self.assertNotIn("not flushed", finished.stderr)

    def test_a_restarted_ram_export(self) -> None:
        self.start_both()
        client = self.attach()
        self.restart("ram:32m")
        self.assertEqual(client.write(0, b"gone", nbd.FUA), 0, "nothing had been served")
        self.restart("ram:32m")
        self.assert_lost(client, "RAM export")
        self.gateway.terminate()
        self.assert_succeeded(self.finish(self.gateway))
        self.start_gateway()
        self.assertEqual(self.attach().read(0, 4), bytes(4))

    def test_a_target_that_is_stopped_in_good_order(self) -> None:
        self.start_on_file()
        client = self.attach()
        self.assertEqual(client.write(0, b"one"), 0)
        self.target.terminate()
        self.assert_succeeded(self.finish(self.target))
        client.send_write(3, b"two")
        self.start_target("disk")
        self.assertEqual((client.receive().error, client.read(0, 6)), (0, b"onetwo"))

    def test_a_file_that_has_shrunk(self) -> None:
        self.start_on_file()
        client = self.attach()
        client.read(0, 1)
        os.truncate(self.disk, 12 * MIB)
        self.restart()
        self.assert_lost(client, "has shrunk")

    def test_unsound_and_failed_reads(self) -> None:
        self.start_faulty_target()
        self.start_gateway()
        structured, simple = self.attach(), self.attach(structured=False)
        self.assertEqual(structured.ask(nbd.STATUS, 0, 4096).error, nbd.EIO)
        self.assertEqual(structured.ask(nbd.READ, 0, 32 * MIB).error, nbd.EIO)
        for client in structured, simple:
            for offset, length in (16 * MIB, 1), (32 * MIB, 1), (32 * MIB, 32 * MIB):
                self.assertEqual(client.ask(nbd.READ, offset, length).error, nbd.EIO)
            self.assertEqual(client.read(0, 4), bytes(4))
        with self.assertRaises(EOFError):
            simple.ask(nbd.READ, 0, 32 * MIB)
        self.await_counts(clients=1, buffers=0)

    def test_a_target_that_stays_away(self) -> None:
        self.make_file("disk", 16 * MIB)
        self.start_gateway("--hold 300ms")
        client = self.connect().greet()
        self.assertEqual(client.status(nbd.GO, nbd.export()), nbd.UNKNOWN)
        self.wait_until(lambda: self.logged("check --target and --port"), "it says what it waits for")
        self.start_target("disk")
        self.wait_until(lambda: bool(self.logged("opened")), "it has opened the export")
        client.go()
        # On a busy machine, a target that is there can miss so short a deadline too.
        self.wait_until(lambda: client.write(0, b"kept") == 0, "a write succeeds")
        self.kill(self.target)
        client.send(nbd.READ, 0, 16 * MIB)
        client.send_write(8, b"late")
        self.assertEqual([client.receive().error, client.receive().error], [nbd.EIO] * 2)
        self.start_target("disk")
        self.wait_until(lambda: client.ask(nbd.READ, 0, 4).chunks == {0: b"kept"}, "it recovers")
        self.assertTrue(self.logged("give a longer --hold"))

    def test_the_log_says_why_requests_fail(self) -> None:
        self.start_with_hold("1s")
        client = self.attach()
        self.kill(self.target)
        self.wait_until(lambda: self.counts()["entries"] > 0, "the gateway calls the target again")
        self.assertEqual(client.ask(nbd.READ, 0, 1).error, nbd.EIO)
        self.assertRegex(self.logged("in time")[0], r"in time \((?!no reply)\w.*\), so")
        self.start_target()

    def test_a_target_that_restarts_without_exports_is_waited_for(self) -> None:
        self.start_on_file()
        client = self.attach()
        self.assertEqual(client.write(0, b"data"), 0)
        self.kill(self.target)
        client.send(nbd.READ, 0, 4)
        self.target = self.serve()
        # Once a weftd has had any RPC service, it answers that it lacks the block service.
        self.measure(f"lat {self.nid} --op call --iters 1")
        self.wait_until(lambda: self.logged("has no export"), "the gateway misses the export")
        self.assert_succeeded(self.execute(f"weftctl export add disk=disk --engine {self.nid}"))
        self.assertEqual(client.receive().data(), b"data")

    def test_sigterm_drains(self) -> None:
        self.start_on_file()
        idle, busy, greeted = self.attach(), self.attach(), self.connect().greet()
        self.assertEqual(busy.write(0, b"first"), 0)
        self.freeze_target()
        busy.send_write(0, b"last")
        self.await_counts(calls=1)
        self.gateway.terminate()
        self.assertTrue(idle.is_closed() and greeted.is_closed())
        self.assertEqual(busy.ask(nbd.READ, 0, 4).error, nbd.ESHUTDOWN)
        self.target.send_signal(signal.SIGCONT)
        self.assertEqual(busy.receive().error, 0)
        finished = self.finish(self.gateway)
        self.assert_succeeded(finished)
        self.assertNotIn("not flushed", finished.stderr)
        self.assertEqual(self.disk.read_bytes()[:4], b"last")

    def test_a_second_signal_ends_the_drain(self) -> None:
        self.start_on_file()
        client = self.attach()
        self.assertEqual(client.write(0, b"unflushed"), 0)
        self.freeze_target()
        client.send(nbd.READ, 0, MIB)
        self.await_counts(calls=1)
        self.gateway.terminate()
        self.gateway.send_signal(signal.SIGINT)
        self.assertEqual(client.receive().error, nbd.ESHUTDOWN)
        finished = self.finish(self.gateway)
        self.target.send_signal(signal.SIGCONT)
        self.assertEqual(finished.returncode, 1)
        self.assertIn("not flushed", finished.stderr)


if __name__ == "__main__":
    main(at_once=6)
