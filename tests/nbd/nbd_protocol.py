"""The gateway under a raw client: every option and command, bad input, and clients that stall."""

import os
import random
import re
import resource
import socket
import stat
import struct
import time
from pathlib import Path

import nbd_raw as nbd
from harness import NID, cpu_ticks, main
from nbd_case import GatewayCase
from nbd_raw import KIB, MIB, export, queries

SIZE = 64 * MIB


class Protocol(GatewayCase):
    def test_options(self) -> None:
        self.start_both()
        client = self.connect().greet()
        for option, data, status in (
                (nbd.STARTTLS, b"", nbd.UNSUPPORTED), (4711, b"more", nbd.UNSUPPORTED),
                (nbd.LIST, b"x", nbd.INVALID), (nbd.STRUCTURED, b"x", nbd.INVALID),
                (nbd.GO, b"", nbd.INVALID), (nbd.GO, export()[:-1], nbd.INVALID),
                (nbd.GO, export() + b"x", nbd.INVALID), (nbd.GO, b"\xff" * 6, nbd.INVALID),
                (nbd.GO, export(b"other"), nbd.UNKNOWN), (nbd.INFO, export(b"dis"), nbd.UNKNOWN),
                (nbd.GO, export(b"x" * 100000), nbd.TOO_BIG),
                (nbd.SET_CONTEXTS, queries(nbd.ALLOCATION), nbd.INVALID),
                (nbd.STRUCTURED, b"", nbd.ACK),
                (nbd.SET_CONTEXTS, nbd.string(b"") + b"\xff" * 4, nbd.INVALID),
                (nbd.SET_CONTEXTS, queries(nbd.ALLOCATION)[:-1], nbd.INVALID)):
            self.assertEqual([kind for kind, _ in client.option(option, data)], [status],
                             (option, data[:20]))
        self.assertEqual(client.option(nbd.LIST),
                         [(nbd.SERVER, nbd.string(b"disk")), (nbd.ACK, b"")])
        self.assertEqual([data for _, data in client.option(nbd.INFO, export(b"", 1, 3, 99))],
                         [struct.pack(">HQH", 0, SIZE, 0x16d), b"\0\1disk",
                          struct.pack(">HIII", 3, 1, 4096, 32 * MIB), b""])
        for option, data, found in (
                (nbd.LIST_CONTEXTS, queries(), True), (nbd.LIST_CONTEXTS, queries(b"base:"), True),
                (nbd.LIST_CONTEXTS, queries(b"x-y:z"), False), (nbd.SET_CONTEXTS, queries(), False),
                (nbd.SET_CONTEXTS, queries(b"base:"), False),
                (nbd.SET_CONTEXTS, queries(b"x-y:z", nbd.ALLOCATION), True)):
            self.assertEqual([data[4:] for _, data in client.option(option, data)],
                             [nbd.ALLOCATION] * found + [b""], (option, data))
        self.assertEqual(client.status(nbd.SET_CONTEXTS, queries(name=b"other")), nbd.UNKNOWN)
        self.assertEqual(client.status(nbd.GO, export(b"disk")), nbd.ACK)
        client.structured = True
        self.assertEqual(client.ask(nbd.STATUS, 0, 512).error, nbd.EINVAL)

        for flags, padding in (1, 124), (3, 0):
            client = self.connect().greet(flags)
            client.send_option(nbd.EXPORT_NAME, b"disk")
            self.assertEqual(client.take(10 + padding),
                             struct.pack(">QH", SIZE, 0x16d) + bytes(padding))
            self.assertEqual(client.read(5, 7), bytes(7))
        client = self.connect().greet()
        self.assertEqual(client.status(nbd.ABORT), nbd.ACK)
        self.assertTrue(client.is_closed())

    def test_commands(self) -> None:
        self.start_both()
        first, second = self.attach(), self.attach(structured=False)
        data = random.randbytes(32 * MIB)
        self.assertEqual(first.write(4099, data), 0)
        self.assert_has(self.counts(), unflushed=0)  # writes to a RAM export are not journaled
        self.assertEqual(second.ask(nbd.FLUSH).error, 0)
        for client in first, second:
            spans = [(0, 32 * MIB), (7, 1), (9, MIB + 1), (1, MIB), (3, 5 * MIB),
                     *((at, 5000) for at in range(300))]
            client.socket.sendall(b"".join(client.header(nbd.READ, 4099 + at, length)
                                           for at, length in spans))
            for reply in (client.receive() for _ in spans):
                at = reply.offset - 4099
                self.assertTrue(reply.data() == data[at:at + reply.length], (at, reply.length))

        self.assertEqual(first.ask(nbd.TRIM, 0, SIZE, nbd.FUA).error, 0)
        self.assertEqual(first.write(2 * MIB, data[:4 * MIB], nbd.FUA), 0)
        self.assertEqual(first.ask(nbd.ZERO, 2 * MIB, 2 * MIB).error, 0)
        self.assertEqual(first.ask(nbd.ZERO, 4 * MIB + 1, 2 * MIB - 1, nbd.NO_HOLE).error, 0)
        self.assertEqual(second.read(4 * MIB - 1, 3), b"\0" + data[2 * MIB:][:1] + b"\0")
        self.assertEqual(first.ask(nbd.STATUS, 0, 8 * MIB).extents,
                         [(4 * MIB, 3), (2 * MIB, 0), (2 * MIB, 3)])
        self.assertEqual(first.ask(nbd.STATUS, 1, 8 * MIB, nbd.ONLY_ONE).extents,
                         [(4 * MIB - 1, 3)])

        for byte in first.header(nbd.WRITE, 0, 3) + b"one":
            first.socket.sendall(bytes([byte]))
        first.send(nbd.DISC)
        self.assertEqual(first.receive().error, 0)
        self.assertTrue(first.is_closed())
        second.socket.sendall(second.header(nbd.WRITE, 3, 3) + b"two" + second.header(nbd.DISC))
        second.close()
        self.assertEqual(self.attach().read(0, 6), b"onetwo")

    def test_a_flush_covers_the_writes_of_other_connections(self) -> None:
        self.make_file("disk", MIB)
        self.start_both("disk")
        first, second = self.attach(), self.attach()
        self.wait_until(lambda: first.write(0, b"x") == 0 and self.counts()["unflushed"] > 0,
                        "a write is in the journal")
        self.assertEqual(second.ask(nbd.FLUSH).error, 0)
        self.assert_has(self.counts(), unflushed=0)

    def test_a_bad_request_gets_its_error(self) -> None:
        self.start_both()
        for structured in True, False:
            client = self.attach(structured)
            for *request, error in (
                    (nbd.READ, SIZE - 1, 2, 0, nbd.EINVAL), (nbd.READ, 2**64 - 1, 2, 0, nbd.EINVAL),
                    (nbd.READ, 0, 32 * MIB + 1, 0, nbd.EOVERFLOW if structured else nbd.EINVAL),
                    (nbd.READ, 0, 0, 0, nbd.EINVAL),
                    (nbd.READ, 0, 1, nbd.DONT_FRAGMENT, nbd.EINVAL),
                    (nbd.READ, SIZE - 1, 1, nbd.FUA, 0), (nbd.TRIM, SIZE, 1, 0, nbd.EINVAL),
                    (nbd.TRIM, 0, 1, nbd.NO_HOLE, nbd.EINVAL), (nbd.ZERO, SIZE, 1, 0, nbd.ENOSPC),
                    (nbd.STATUS, SIZE, 1, 0, nbd.EINVAL), (nbd.FLUSH, 0, 1, 0, nbd.EINVAL),
                    (nbd.CACHE, 0, 1, 0, nbd.EINVAL), (999, 0, 1, 0, nbd.EINVAL)):
                self.assertEqual(client.ask(*request).error, error, request)
            self.assertEqual(client.write(SIZE - 1, b"xx"), nbd.ENOSPC)
            self.assertEqual(client.write(0, b"x" * (32 * MIB + 1)), nbd.EINVAL)
            self.assertEqual(client.write(0, b"x", 0x8000), nbd.EINVAL)
            self.assertEqual(client.write(0, b""), nbd.EINVAL)
            self.assertEqual(client.read(0, 1) + client.read(SIZE - 1, 1), bytes(2))

    def test_a_read_only_export(self) -> None:
        (self.folder / "disk").write_bytes(b"kept" * KIB)
        self.start_both("disk,ro")
        client = self.connect().greet()
        self.assertEqual(client.option(nbd.GO, export())[0][1][-1] & 2, 2)
        self.assertEqual([client.write(0, b"lost"), client.ask(nbd.TRIM, 0, 4).error,
                          client.ask(nbd.ZERO, 0, 4).error], [nbd.EPERM] * 3)
        self.assertEqual(client.read(0, 4), b"kept")

    def test_a_configured_export_keeps_its_guards(self) -> None:
        (self.folder / "node.yaml").write_text(
            "export: [{name: disk, ram: 1m, read_only: true, allow: [9@shm]}]")
        self.serve(f"--nid {NID} --config node.yaml")
        self.start_gateway()
        self.wait_until(lambda: bool(self.logged("does not allow")), "an unlisted NID is refused")
        self.kill(self.gateway)
        self.start_gateway("--nid 9@shm")
        self.assertEqual(self.attach().write(0, b"lost"), nbd.EPERM)

    def test_a_full_disk(self) -> None:
        (self.folder / "small").mkdir()
        self.start_gateway()
        self.start_target("small/disk", self.in_namespace(
            "-t tmpfs -o size=2m none small && truncate -s 64m small/disk"))
        client = self.attach()
        self.assertEqual(client.write(0, b"kept"), 0)
        self.assertEqual(client.write(MIB, b"x" * 12 * MIB), nbd.ENOSPC)
        self.assertEqual(client.ask(nbd.TRIM, MIB, 12 * MIB).error, 0)
        self.assertEqual((client.write(4, b"more"), client.ask(nbd.FLUSH).error), (0, 0))
        self.assertEqual(client.read(0, 8), b"keptmore")

    def test_an_export_that_the_target_refuses(self) -> None:
        self.start_gateway()
        client = self.connect().greet()
        for spec, status, cause in (("other=ram:1m", nbd.UNKNOWN, "has no export 'disk'"),
                                     ("disk=ram:1m,allow=9@shm", nbd.POLICY, "does not allow")):
            target = self.serve(f"--nid {NID} --export {spec}")
            self.wait_until(lambda: bool(self.logged(cause)), f"it says '{cause}'")
            self.assertEqual(client.status(nbd.GO, export()), status)
            self.kill(target)
        self.start_target()
        self.wait_until(lambda: bool(self.logged("opened")), "it has opened the export")
        self.assertEqual(client.go().read(0, 1), b"\0")

    def test_a_broken_protocol_costs_one_connection(self) -> None:
        self.start_both()
        bystander = self.attach()
        self.assertTrue(self.connect().greet(flags=7).is_closed())
        for client in self.connect().greet(), self.attach():
            client.socket.sendall(b"?" * 28)
            self.assertTrue(client.is_closed())
        client = self.connect().greet()
        client.send_option(nbd.EXPORT_NAME, b"other")
        self.assertTrue(client.is_closed())
        client = self.attach()
        client.socket.sendall(client.header(nbd.WRITE, 0, 8) + b"half")
        client.socket.shutdown(socket.SHUT_WR)
        self.assertTrue(client.is_closed())
        for structured in True, False:
            client = self.attach(structured)
            client.send(nbd.READ, 0, 32 * MIB)
            client.take(100)
            client.close()
        self.assertEqual(bystander.read(0, 8), bytes(8))
        self.await_counts(clients=1, buffers=0, calls=0)

    def stall_clients(self, count: int, length: int) -> list[nbd.Client]:
        """Connect clients that ask for 16 MiB in reads of this length, and read no reply."""
        stalled = [self.attach(structured=bool(number % 2)) for number in range(count)]
        for client in stalled:
            client.socket.sendall(b"".join(client.header(nbd.READ, offset, length)
                                           for offset in range(0, 16 * MIB, length)))
        self.wait_until(lambda: (counts := self.counts())["calls"] == 0 and counts == self.counts(),
                        "the gateway has stopped reading them")
        return stalled

    def assert_still_serves(self) -> None:
        data = os.urandom(3 * MIB)
        for structured in (True, False):
            client = self.attach(structured)
            self.assertEqual(client.write(32 * MIB, data), 0)
            for length in (3 * MIB, MIB, MIB, 100):
                client.send(nbd.READ, 32 * MIB, length)
            for reply in [client.receive() for _ in range(4)]:
                self.assertTrue(reply.data() == data[:reply.length])

    def test_stalled_clients_hold_a_bounded_share(self) -> None:
        self.start_both()
        self.connect()
        half_way = self.attach()
        half_way.socket.sendall(half_way.header(nbd.WRITE, 0, 32 * MIB) + b"half")
        stalled = self.stall_clients(24, 16 * MIB)
        self.assert_still_serves()
        for client in stalled[:2] + stalled[-2:]:
            self.assertTrue(client.receive().data() == bytes(16 * MIB))

    def test_resident_memory_with_250_stalled_clients(self) -> None:
        # meson sets this, and malloc() then writes to memory that the gateway never touches.
        self.environment.pop("MALLOC_PERTURB_", None)
        self.start_both()
        # The first clients make the pool grow in buffers that the later ones do not ask for.
        for client in self.stall_clients(100, 64 * nbd.KIB):
            client.close()
        self.await_counts(clients=0, buffers=0)
        self.stall_clients(250, 16 * MIB)
        self.assert_still_serves()
        maps = Path(f"/proc/{self.gateway.pid}/maps").read_text()
        if "libasan" in maps or "libtsan" in maps:
            self.skipTest("a sanitizer's own memory would count")
        status = Path(f"/proc/{self.gateway.pid}/status").read_text()
        resident = sum(map(int, re.findall(r"^(?:VmHWM|HugetlbPages):\s+(\d+) kB", status, re.M)))
        print(f"# {resident // 1024} MiB resident")
        self.assertLessEqual(resident * nbd.KIB, 288 * MIB)

    def test_out_of_descriptors(self) -> None:
        self.start_both()
        first = self.attach()
        used = {int(name) for name in os.listdir(f"/proc/{self.gateway.pid}/fd")}
        limits = resource.prlimit(self.gateway.pid, resource.RLIMIT_NOFILE)
        one_more = min(set(range(1000)) - used) + 1
        resource.prlimit(self.gateway.pid, resource.RLIMIT_NOFILE, (one_more, limits[1]))
        silent = self.connect().greet()
        second = self.attach()
        self.assertTrue(silent.is_closed())

        third = self.connect()
        before = cpu_ticks(self.gateway.pid)
        time.sleep(0.3)
        self.assertLess(cpu_ticks(self.gateway.pid) - before, 5)
        self.assertEqual(len(self.logged("new clients wait")), 1)
        second.close()
        self.assertEqual(third.greet().go().read(0, 1) + first.read(0, 1), bytes(2))
        resource.prlimit(self.gateway.pid, resource.RLIMIT_NOFILE, limits)

    def test_the_unix_socket(self) -> None:
        command = f"weft-nbd --target {NID} --export disk --listen unix:"
        self.start_gateway()
        self.assertEqual(stat.S_IMODE((self.folder / "nbd").stat().st_mode), 0o600)
        self.assert_failed(self.execute(command + "nbd"), 1, "in use")
        self.connect().greet()
        self.kill(self.gateway)
        self.start_gateway("--wait spin")
        self.connect().greet()
        self.gateway.terminate()
        self.assert_succeeded(self.finish(self.gateway))
        self.assertFalse((self.folder / "nbd").exists())

        (self.folder / "file").write_text("kept")
        self.assert_failed(self.execute(command + "file"), 1, "no socket")
        self.assertEqual((self.folder / "file").read_text(), "kept")
        self.assert_failed(self.execute(command + "missing/nbd"), 1, "cannot listen")

    def test_wrong_usage(self) -> None:
        for arguments, cause in (
                ("--export disk --listen unix:nbd", "target is missing"),
                (f"--target {NID} --listen unix:nbd", "export is missing"),
                (f"--target {NID} --export disk", "address is missing"),
                ("--export a --export a", "twice"),
                ("--target 1@shm --target 2@shm --export a", "no --export follows --target 1@shm"),
                ("--export a --target 1@shm --export b --target 2@shm", "before its exports"),
                (f"--export {'x' * 256}", "too long"),
                ("--listen nbd", "no address"), ("--listen :1", "no address"),
                ("--listen 127.0.0.1:65536", "out of range"), ("--listen unix:", "empty"),
                ("--hold 1ms", "out of range"), ("word", "unexpected")):
            self.assert_failed(self.execute(f"weft-nbd {arguments}"), 2, cause)


if __name__ == "__main__":
    main(at_once=4)
