"""Real processes that die, restart, freeze and flood, on the network that WEFT_TRIAL_NETWORK names.

With WEFT_TRIAL_SHARE=N, each trial has an Nth of its rounds.
"""

import contextlib
import errno
import json
import os
import random
import re
import select
import signal
import socket
import subprocess
import time
import unittest
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import BUILD, WAIT_LIMIT_S, Case, free_port, main

NETWORK = os.environ.get("WEFT_TRIAL_NETWORK", "o2ib")
SHARE = int(os.environ.get("WEFT_TRIAL_SHARE", "100"))
NIDS = {"shm": ["1@shm", "2@shm"], "tcp": ["127.0.0.2@tcp", "127.0.0.3@tcp"],
        "o2ib": [f"{address}@o2ib" for address in os.environ.get("WEFT_RDMA_ADDRESSES", "").split()]}
SERVER, OTHER, *_ = NIDS[NETWORK]
EMULATED = "WEFT_GUEST" in os.environ
TIMEOUT_S = 3 if EMULATED else 1
LATENESS_S = 5  # for a busy host, and still far from the default timeouts of 30 s
GRACE_S = 2  # how long weftd drains after SIGTERM
OFFERS = 3  # a server's entries besides its sinks
MIB = 1 << 20
UNSHARE = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc",
           "--ipc"]


def share_of(rounds: int, least: int = 2) -> int:
    return max(rounds // SHARE, least)


class Partner:
    """One running process of partner.c."""

    def __init__(self, case: "Trial", arguments: str) -> None:
        self.case = case
        self.process = case.start(
            f"{BUILD}/tests/trials/partner {arguments} --port {case.port} --hugepages never")
        self.is_ready = False

    def read_counts(self) -> Any:
        assert self.process.stdout is not None
        self.case.assertTrue(select.select([self.process.stdout], [], [], WAIT_LIMIT_S)[0], "it hangs")
        line = self.process.stdout.readline()
        self.case.assertTrue(line, line or self.case.finish(self.process).stderr)
        return json.loads(line)

    def command(self, command: str = "?") -> Any:
        if not self.is_ready:
            self.read_counts()
        self.is_ready = True
        assert self.process.stdin is not None
        os.write(self.process.stdin.fileno(), command.encode())
        return self.read_counts()

    def await_counts(self, **expected: int) -> None:
        self.case.wait_until(lambda: expected.items() <= self.command().items(), f"it has {expected}")

    def await_progress(self, target: int = 0, by: int = 10) -> None:
        enough = self.command()["successes"][target] + by
        self.case.wait_until(lambda: self.command()["successes"][target] >= enough, "it makes progress")

    def proc(self) -> Path:
        pid = self.process.pid
        if self.case.launcher:
            pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
        return Path(f"/proc/{pid}")

    def resources(self) -> Counter[str]:
        """Count the descriptors and weft's mappings by kind, except the pool, which only grows."""
        held: Counter[str] = Counter()
        for path in self.proc().joinpath("fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                held["open " + re.sub(r":\[\d+]| \(deleted\)", "", os.readlink(path))] += 1
        for access, name in re.findall(r" (r.)-s .* (/memfd:weft-\w+)",
                                       self.proc().joinpath("maps").read_text()):
            if (access, name) == ("rw", "/memfd:weft-pool"):
                held[f"open {name}"] -= 1
            else:
                held[f"mapped {name}"] += 1
        return +held

    def await_resources(self, most: Counter[str]) -> None:
        try:
            self.case.wait_until(lambda: not self.resources() - most, "it releases its resources")
        except AssertionError:
            self.case.fail(f"it keeps {dict(self.resources() - most)}")

    def resident_bytes(self) -> int:
        """Anonymous resident memory, which leaves out mappings of peers' memory."""
        found = re.search(r"RssAnon:\s*(\d+)", self.proc().joinpath("status").read_text())
        assert found is not None
        return int(found[1]) << 10

    def kill(self) -> None:
        self.process.kill()
        self.case.finish(self.process)

    def end(self) -> None:
        """End the process. It fails unless all work had one final event and the right bytes."""
        self.case.assert_succeeded(self.case.finish(self.process))

    def drain_and_end(self) -> Any:
        """Pause a client, wait for its operations and end it. Returns its last counters."""
        self.command("p")
        self.await_counts(ops=0)
        counts = self.command("r")
        self.case.assert_has(counts, corrupt=0, spoiled=0, buffers=0, ended=counts["started"])
        self.end()
        return counts


class Trial(Case):
    def setUp(self) -> None:
        super().setUp()
        self.port = free_port()
        self.random = random.Random(1)

    def server(self, arguments: str = "", nid: str = SERVER) -> Partner:
        server = Partner(self, f"--nid {nid} {arguments}")
        server.command()
        return server

    def client(self, arguments: str = "") -> Partner:
        return Partner(self, f"{SERVER} {arguments}")

    def pause_a_moment(self) -> None:
        time.sleep(self.random.random() * 0.02)

    @contextlib.contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.assertLess(time.monotonic() - start, seconds + LATENESS_S, f"it was due in {seconds} s")

    def assert_nothing_leaked(self, server: Partner, resources: Counter[str]) -> None:
        entries = server.command("g")["sinks"] + OFFERS
        server.await_counts(connections=0, ops=0, waiting_puts=0, entries=entries)
        server.await_resources(resources)
        counts = server.command("r")
        self.assert_has(counts, corrupt=0, spoiled=0, buffers=counts["pooled"])
        server.end()

    def idle_resources(self, server: Partner) -> Counter[str]:
        """An idle server's resources, once it has created its two spare mailboxes."""
        if NETWORK == "shm":
            self.wait_until(lambda: server.resources()["mapped /memfd:weft-mailbox"] == 2,
                            "it has its spares")
        return server.resources()


class Everywhere(Trial):
    def test_a_client_is_killed_again_and_again(self) -> None:
        server = self.server()
        resources = self.idle_resources(server)
        bystander = self.client()
        for _ in range(share_of(200)):
            victim = self.client()
            victim.command()
            if self.random.random() < 0.8:
                victim.await_progress(by=1)
                self.pause_a_moment()
            victim.kill()
        bystander.await_progress()
        self.assert_has(bystander.drain_and_end(), failures=[0, 0], downs=0)
        self.assert_nothing_leaked(server, resources)

    def assert_key_outcome(self, server: Partner, key: int, successes: int) -> None:
        """Send a GET and two PUTs with these match bits. Those that match nothing are dropped."""
        dropped = server.command()["dropped"]
        client = self.client(f"--key {key} --count 3 --longest 800")
        server.await_counts(dropped=dropped + 3 - successes)
        client.await_counts(ended=successes)
        self.assert_has(client.command(), successes=[successes, 0])
        client.end()

    def test_a_server_restarts_under_load(self) -> None:
        other = self.server(nid=OTHER)
        resources = self.idle_resources(other)
        client = self.client(OTHER)
        rounds = share_of(50)
        server = self.server()
        for _ in range(rounds + 1):
            server.await_progress(by=1)
            client.await_progress()
            self.pause_a_moment()
            old = server.command()
            self.assert_has(old, corrupt=0)
            server.kill()
            server = self.server()
            self.assert_key_outcome(server, old["key"], successes=0)
        self.assert_key_outcome(server, server.command()["key"], successes=3)
        server.await_progress()
        counts = client.drain_and_end()
        self.assertEqual((counts["restarts"], counts["failures"][1]), (rounds + 1, 0))
        # The last server was never idle, so compare it with the other server's baseline.
        self.assert_nothing_leaked(server, resources)
        self.assert_nothing_leaked(other, resources)

    def assert_canaries_survive(self, owner: Partner, sleeper: Partner, client: Partner) -> None:
        sleeper.process.send_signal(signal.SIGCONT)
        owner.command("g")
        client.await_progress()
        self.assert_has(owner.command("r"), spoiled=0, corrupt=0)
        self.assert_has(sleeper.command(), corrupt=0)

    def test_a_stopped_server_wakes_after_the_deadline(self) -> None:
        server, other = self.server(), self.server(nid=OTHER)
        resources = self.idle_resources(server)
        client = self.client(f"{OTHER} --deadline {TIMEOUT_S / 4}")
        for _ in range(share_of(20, 1)):
            client.await_progress()
            self.pause_a_moment()
            failures = client.command()["failures"][0]
            server.process.send_signal(signal.SIGSTOP)
            self.wait_until(lambda: client.command()["failures"][0] > failures, "one fails")
            client.await_progress(target=1)
            client.command("p")
            client.await_counts(ops=0)
            self.assert_canaries_survive(client, server, client)
        self.assertEqual(client.drain_and_end()["failures"][1], 0)
        self.assert_nothing_leaked(server, resources)
        self.assert_nothing_leaked(other, resources)

    def test_a_stopped_client_wakes_after_the_deadline(self) -> None:
        server = self.server(f"--op-timeout {TIMEOUT_S / 4}")
        resources = self.idle_resources(server)
        # On tcp the client must have more in flight than its sockets hold, to stop in a message.
        depth = 128 if NETWORK == "tcp" else 8
        client = self.client(f"--depth {depth} --deadline {TIMEOUT_S}")
        # Short messages arrive whole, so a busy host cannot make them miss the server's deadline.
        bystander = self.client("--longest 800 --depth 1")

        def stop_in_mid_copy() -> bool:
            """Freeze the client once. Returns whether that caught a transfer in progress."""
            client.await_progress()
            self.pause_a_moment()
            failures = server.command()["failures"][0]
            client.process.send_signal(signal.SIGSTOP)
            time.sleep(TIMEOUT_S / 3)
            bystander.await_progress()
            has_failed: bool = server.command()["failures"][0] > failures
            self.assert_canaries_survive(server, client, client)
            return has_failed

        for _ in range(share_of(20, 1)):
            self.wait_until(stop_in_mid_copy, "a sink fails")
        client.drain_and_end()
        self.assert_has(bystander.drain_and_end(), failures=[0, 0], downs=0)
        self.assert_nothing_leaked(server, resources)

    def test_a_frozen_peer_is_down_and_a_slow_one_is_not(self) -> None:
        # Nothing but the peer timeout can end an operation within the test's time limit.
        options = f"--peer-timeout {TIMEOUT_S} --op-timeout 1h --longest 8200"
        server, other = self.server(options), self.server(options, OTHER)
        resources = self.idle_resources(server)
        client = self.client(f"{OTHER} {options} --depth 600 --only-puts")
        client.await_progress()
        server.command("s")
        time.sleep(2.5 * TIMEOUT_S)
        counts = client.command()
        self.assert_has(counts, downs=0, failures=[0, 0], ops=2 * 600)
        self.assertTrue(NETWORK == "tcp" or counts["stalls"] > 0)
        server.command("g")
        server.process.send_signal(signal.SIGSTOP)
        with self.within(TIMEOUT_S):
            client.await_counts(downs=1, last_down=errno.EHOSTDOWN)
        client.await_progress(target=1)
        server.process.send_signal(signal.SIGCONT)
        client.await_progress()
        counts = client.drain_and_end()
        self.assertEqual((counts["restarts"], counts["failures"][1]), (0, 0))
        self.assert_nothing_leaked(server, resources)
        self.assert_nothing_leaked(other, resources)

    def test_a_new_peer_is_served_by_a_full_pool(self) -> None:
        server = self.server("--pool 8m")
        resources = self.idle_resources(server)
        bulk = self.client("--depth 16")
        bulk.await_progress()
        server.command("h")
        self.assertIn(SERVER, self.assert_succeeded(
            self.execute(f"weftctl ping {SERVER} --port {self.port} --timeout {WAIT_LIMIT_S}")))
        newcomer = self.client()
        for client in newcomer, bulk:
            client.await_progress()
            self.assert_has(client.drain_and_end(), failures=[0, 0])
        self.assert_nothing_leaked(server, resources)


class OnTheHost(Trial):
    def test_a_crowd_floods_a_server_that_posts_nothing(self) -> None:
        crowd, depth = share_of(32, 8), 64
        server = self.server(f"--paused --lazy-memory 8m --depth {depth}")
        resources = self.idle_resources(server)
        resident = server.resident_bytes()
        clients = [self.client(f"--only-puts --depth {depth} --count {3 * depth}") for _ in range(crowd)]
        for client in clients:
            client.await_counts(ops=depth)
        server.await_counts(connections=crowd)
        time.sleep(max(5 / SHARE, 0.5))
        # Each client has 12 MB in flight, far more than the server may buffer.
        self.assertLess(server.resident_bytes() - resident, 8 * MIB + crowd * MIB + 8 * MIB)
        bystander = self.client("--only-gets")
        bystander.await_progress()
        self.assert_has(bystander.drain_and_end(), failures=[0, 0], downs=0)
        # On tcp, the PUTs that do not fit are still in their sockets.
        least = crowd * depth if NETWORK == "shm" else crowd
        self.wait_until(lambda: server.command()["waiting_puts"] >= least, "their PUTs wait")
        waiting = server.command()["waiting_puts"]
        server.command("g")
        for client in clients:
            client.await_counts(ended=3 * depth)
            self.assert_has(client.drain_and_end(), failures=[0, 0])
        counts = server.command()
        # Waiting PUTs are served first, except that the last few may still be in progress.
        self.assertGreater(counts["first_follower"], waiting - counts["sinks"])
        # No client's later messages overtake all of another client's first messages.
        self.assertEqual(counts["senders"], crowd)
        self.assertLess(counts["last_newcomer"], crowd * depth)
        self.assert_nothing_leaked(server, resources)

    def test_an_epoll_loop_is_woken_for_each_operation_and_for_nothing_else(self) -> None:
        # No keepalive, deadline, command or third peer comes to make up for a lost wake-up.
        options, count = "--peer-timeout 1h --op-timeout 1h --longest 800", share_of(100000)
        server = self.server(options)
        resources = self.idle_resources(server)
        bystander = self.client(options)
        bystander.await_progress()
        bystander.command("p")
        bystander.await_counts(ops=0)
        earlier = server.command()["needless_wakeups"]
        client = self.client(f"{options} --depth 1 --count {count} --paused")
        self.assert_has(client.command("w"), ended=count)
        time.sleep(0.3)
        before = [partner.command() for partner in (client, server)]
        time.sleep(0.5)
        # Connecting causes a few needless wake-ups.
        # On shm, a doorbell may also ring for a message already polled.
        allowed = 20 + (count // 100 if NETWORK == "shm" else 0)
        for partner, counts, start in zip((client, server), before, (0, earlier)):
            self.assertEqual(partner.command()["wakeups"], counts["wakeups"])
            self.assertLess(counts["needless_wakeups"] - start, allowed)
        bystander.command("g")
        bystander.await_progress()
        for partner in client, bystander:
            self.assert_has(partner.drain_and_end(), failures=[0, 0], downs=0)
        self.assert_nothing_leaked(server, resources)

    def begin_a_handshake(self) -> None:
        if NETWORK == "tcp":
            caller = socket.create_connection((SERVER.partition("@")[0], self.port))
            caller.send(bytes.fromhex("0071ceac01"))
        else:
            caller = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            caller.connect(str(next(self.runtime.glob(f"{SERVER}*"))))
        self.enterContext(caller)

    def test_sigterm_with_peers_flooding_frozen_and_half_connected(self) -> None:
        # Waiting for any of these peers would outlast the test's time limit.
        options = f"--port {self.port} --peer-timeout 1h --op-timeout 1h"
        weftd, other = self.serve(f"--nid {SERVER} {options}"), self.server(nid=OTHER)
        resources = self.idle_resources(other)
        frozen = self.start(f"weft-perf bw {SERVER} --op get --duration 1h {options}")
        self.await_traffic(weftd.pid)
        frozen.send_signal(signal.SIGSTOP)
        flooding = self.start(f"weft-perf rate {SERVER} --duration 1h {options}")
        self.await_traffic(weftd.pid)
        # weftd has no entry for this one's operations, but each must still have its one end.
        bystander = self.client(OTHER)
        bystander.await_progress(target=1)
        self.begin_a_handshake()
        with self.within(GRACE_S):
            weftd.terminate()
            self.assert_succeeded(self.finish(weftd))
        frozen.send_signal(signal.SIGCONT)
        self.assertEqual([self.finish(client).returncode for client in (flooding, frozen)], [1, 1])
        bystander.await_counts(downs=1)
        bystander.await_progress(target=1)
        self.assertEqual(bystander.drain_and_end()["failures"][1], 0)
        self.assert_nothing_leaked(other, resources)

    @unittest.skipIf(subprocess.run([*UNSHARE, "true"], check=False, capture_output=True).returncode,
                     "this host allows no user namespaces")
    def test_peers_in_namespaces_of_their_own(self) -> None:
        self.launcher = UNSHARE
        server = self.server()
        resources = self.idle_resources(server)
        bystander, victim = self.client(), self.client()
        victim.await_progress(by=50)
        victim.kill()
        server.await_counts(downs=1)
        bystander.await_progress(by=50)
        self.assert_has(bystander.drain_and_end(), failures=[0, 0])
        self.assert_nothing_leaked(server, resources)


if __name__ == "__main__":
    main()
