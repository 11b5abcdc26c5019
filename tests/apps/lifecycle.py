"""Processes that stop, die or freeze, and what they leave behind."""

import json
import os
import random
import signal
from pathlib import Path

from harness import CORES, NID, Case, Process, is_running, main

ENDLESS = "--duration 1h --json"


def resource_counts(pid: int) -> tuple[int, int]:
    """How many descriptors and shared-memory mappings the process has."""
    return len(os.listdir(f"/proc/{pid}/fd")), Path(f"/proc/{pid}/maps").read_text().count("memfd:")


class Lifecycle(Case):
    def start_stream(self, server: Process, arguments: str) -> Process:
        client = self.start(f"weft-perf {arguments} {NID} {ENDLESS}")
        self.await_traffic(server.pid)
        return client

    def start_local_stream(self, arguments: str = "") -> tuple[Process, int]:
        """Start an endless --local run. Returns weft-perf and its server's process id."""
        client = self.start(f"weft-perf bw --local shm {ENDLESS} {arguments}")
        self.wait_until(lambda: any(self.runtime.glob("*")), "the second process listens")
        child = int(Path(f"/proc/{client.pid}/task/{client.pid}/children").read_text())
        self.await_traffic(child)
        return client, child

    def assert_run_failed(self, client: Process, cause: str) -> None:
        finished = self.finish(client)
        self.assert_failed(finished, 1, cause)
        result = json.loads(finished.stdout)
        self.assertGreater(result["errors"], 0)
        self.assertRegex(result["error"], cause)

    def test_weftd_drains_on_a_signal_in_mid_run(self) -> None:
        for number, arguments in ((signal.SIGTERM, "bw"), (signal.SIGTERM, "bw --op get"),
                                  (signal.SIGINT, "lat")):
            server = self.serve()
            client = self.start_stream(server, arguments)
            server.send_signal(number)
            self.assert_succeeded(self.finish(server))
            self.assert_run_failed(client, "stopped or died")

    def test_a_frozen_client_does_not_keep_weftd_from_stopping(self) -> None:
        server = self.serve()
        client = self.start_stream(server, "bw --op get")
        client.send_signal(signal.SIGSTOP)
        server.terminate()
        self.assert_succeeded(self.finish(server))
        client.send_signal(signal.SIGCONT)
        self.assert_run_failed(client, "stopped or died")

    def test_a_killed_weftd_fails_the_run_and_starts_again(self) -> None:
        for arguments in "bw", "bw --op get --size 8m", "rate", "lat --rate 1m", "bw --verify":
            server = self.serve()
            client = self.start_stream(server, arguments)
            server.kill()
            server.wait()
            self.assert_run_failed(client, "stopped or died")
        self.assert_failed(self.execute(f"weft-perf lat {NID}"), 1, "nothing listens")
        self.serve()

    def test_a_frozen_weftd_times_out(self) -> None:
        server = self.serve(f"--nid {NID} --peer-timeout 2")
        client = self.start_stream(server, "bw --peer-timeout 2")
        server.send_signal(signal.SIGSTOP)
        self.assert_run_failed(client, "does not answer")
        server.send_signal(signal.SIGCONT)
        self.assertEqual(self.measure(f"bw {NID} --iters 5 --verify")["iters"], 5)

    def test_a_killed_client_costs_nobody_else_anything(self) -> None:
        content = random.Random(4).randbytes(2 << 20)
        server = self.serve()
        bystander = self.start(f"weft-perf bw {NID} --size 64 --data /dev/stdin --output out")
        assert bystander.stdin is not None
        self.wait_until((self.folder / "out").exists, "the bystander is in session")
        for arguments in "bw", "bw --op get", "lat --size 2m", "bw --memory plain":
            victim = self.start_stream(server, arguments)
            bystander.stdin.write(content)
            victim.kill()
        self.assert_succeeded(self.finish(bystander))
        self.assertTrue((self.folder / "out").read_bytes() == content * 4)

    def test_weftd_lets_go_of_what_killed_clients_had(self) -> None:
        server = self.serve()
        self.measure(f"bw {NID} --size 4m --iters 5")
        before = resource_counts(server.pid)
        for _ in range(5):
            self.start_stream(server, "bw --size 4m").kill()
        # Spare mailboxes vary the counts, so require less than one leak for each client.
        self.wait_until(lambda: all(now < then + 5
                                    for now, then in zip(resource_counts(server.pid), before)),
                        "weftd has let go")

    def test_many_clients_on_several_workers_and_nids(self) -> None:
        self.serve(f"-l {','.join(map(str, CORES[:2]))} -- --nid {NID} --nid 7@shm1")
        self.assertIn(f"ready on {NID} 7@shm1: {len(CORES[:2])} worker", self.greeting)
        clients = [self.start(f"weft-perf {test} --op {op} --size 20001 --iters 300 --verify")
                   for test in (f"lat {NID}", "bw 7@shm1") for op in ("put", "get")]
        for client in clients:
            self.assertIn("6000300 bytes verified", self.assert_succeeded(self.finish(client)))

    def test_the_second_process_ends_with_the_first(self) -> None:
        for number in signal.SIGKILL, signal.SIGHUP:
            client, child = self.start_local_stream()
            if number == signal.SIGHUP:
                os.kill(child, number)
                self.await_traffic(child)
            client.kill()
            self.wait_until(lambda: not is_running(child), "the second process has ended")
            self.assertEqual(list(self.runtime.iterdir()), [])

    def test_a_frozen_second_process_is_woken_to_end(self) -> None:
        client, child = self.start_local_stream("--peer-timeout 2")
        os.kill(child, signal.SIGSTOP)
        self.assert_run_failed(client, "does not answer")
        self.assertFalse(is_running(child))

    def test_the_next_local_run_reclaims_a_killed_ones_socket(self) -> None:
        client, child = self.start_local_stream()
        os.kill(child, signal.SIGKILL)
        self.assert_run_failed(client, "stopped or died")
        self.measure("lat --local shm --iters 5")

    def test_local_runs_share_a_runtime_folder(self) -> None:
        clients = [self.start("weft-perf lat --local shm --iters 20 --rate 100 --json")
                   for _ in range(4)]
        for client in clients:
            self.assertEqual(json.loads(self.assert_succeeded(self.finish(client)))["iters"], 20)


if __name__ == "__main__":
    main()
