"""The programs over tcp on loopback: directly, over two rails, and through routers."""

import contextlib
import json
import random
import signal
import socket
import time

from harness import BUILD, NID, Case, Process, free_port, main

SERVER, SECOND_RAIL = "127.0.1.1@tcp1", "127.0.2.1@tcp2"
GATEWAYS = {"127.0.0.2@tcp": "127.0.1.2@tcp1", "127.0.0.3@tcp": "127.0.1.3@tcp1"}
THERE = " ".join(f"--route tcp1={near}" for near in GATEWAYS)
BACK = " ".join(f"--route tcp={far}" for far in GATEWAYS.values())


class Network(Case):
    def setUp(self) -> None:
        super().setUp()
        self.port_number = free_port()
        self.port = f"--port {self.port_number}"

    def ask(self, arguments: str) -> str:
        return self.assert_succeeded(self.execute(f"weftctl {arguments} {self.port}"))

    def rails(self, arguments: str) -> dict[str, str]:
        (node,) = json.loads(self.ask(f"{arguments} --json"))[arguments.split()[0]]
        return {rail["nid"]: rail["status"] for rail in node["peer ni"]}

    def test_a_local_run_uses_tcp(self) -> None:
        for arguments in "lat --depth 4", "rate", "bw --size 3m", "bw --op get", "bw --selftest":
            self.assert_has(self.measure(f"{arguments} --local tcp --iters 12 --verify"),
                            transport="tcp", iters=12, verified=True, maybe_delivered=0)

    def test_a_local_run_skips_a_port_in_use(self) -> None:
        # 61000 is the first port that it tries. Another test's run may hold it already.
        with contextlib.suppress(OSError):
            self.enterContext(socket.create_server(("127.0.0.1", 61000)))
        self.assert_has(self.measure("lat --local tcp --iters 20"), iters=20)

    def test_ping_and_discover(self) -> None:
        self.serve(f"--nid {SERVER} --nid {SECOND_RAIL} --nid {NID} {self.port}")
        self.assertEqual(self.ask(f"ping {SECOND_RAIL}"), f"""\
ping:
- primary nid: {SERVER}
  Multi-Rail: true
  router: false
  peer ni:
  - nid: {SERVER}
    status: up
  - nid: {SECOND_RAIL}
    status: up
  - nid: {NID}
    status: up
""")
        rails = self.rails(f"discover {SECOND_RAIL}")
        self.assertEqual((next(iter(rails)), set(rails)), (SERVER, {SERVER, SECOND_RAIL, NID}))
        self.assertEqual(self.rails(f"discover {SECOND_RAIL} --no-discovery"), {SECOND_RAIL: "up"})

    def test_a_node_that_names_no_nid_goes_by_the_one_that_was_pinged(self) -> None:
        self.serve(f"--nid {NID} --no-discovery")
        self.assertIn(f"primary nid: {NID}\n", self.ask(f"ping {NID}"))
        for verb in "ping", "discover":
            self.assertEqual(self.rails(f"{verb} {NID}"), {NID: "up"})

    def test_a_ping_that_fails(self) -> None:
        finished = self.execute(f"weftctl ping {SERVER} {self.port} --json")
        self.assert_failed(finished, 1, f"nothing listens at {SERVER}")
        self.assertIn("nothing listens", json.loads(finished.stdout)["error"])
        with socket.create_server((SERVER.partition("@")[0], self.port_number)):
            finished = self.execute(f"weftctl discover {SERVER} {self.port} --timeout 100ms")
        self.assert_failed(finished, 1, "the deadline has passed; .*--timeout")
        self.assertEqual(finished.stdout, "")

    def test_the_report_names_the_rails_that_were_used(self) -> None:
        self.serve(f"--nid {SERVER} --nid {SECOND_RAIL} --nid {NID} {self.port}")
        run = f"bw {SECOND_RAIL} {self.port} --size 64k --duration 200ms --verify"
        self.assert_has(self.measure(run), transport="shm", verified=True)
        # A client in another runtime folder cannot use shm, as if on another host.
        self.environment["WEFT_RUNTIME_DIR"] = str(self.folder / "elsewhere")
        self.assert_has(self.measure(f"{run} --nid 127.0.1.9@tcp1 --nid 127.0.2.9@tcp2"),
                        transport="tcp1+tcp2", verified=True, maybe_delivered=0)

    def test_a_server_that_dies_is_no_lost_rail(self) -> None:
        server = self.serve(f"--nid {SERVER} --nid {SECOND_RAIL} {self.port}")
        client = self.start(f"weft-perf bw {SECOND_RAIL} {self.port} --duration 1h")
        self.await_traffic(server.pid)
        server.kill()
        server.wait()
        self.assert_failed(self.finish(client), 1, "stopped or died|nothing listens")

    def test_a_lost_message_is_counted_and_the_run_goes_on(self) -> None:
        self.serve(f"--nid {SERVER} {self.port}")
        self.programs = BUILD / "tests/apps"
        content = random.Random(5).randbytes(4099 * 10)
        (self.folder / "in").write_bytes(content)
        loads = "bw --op put", "bw --op get", "lat", "lat --op get"
        runs = [*(f"{load} --data in --output out{i}" for i, load in enumerate(loads)),
                *(f"{load} --iters 10" for load in loads)]
        clients = [self.start(f"weft-perf-faulty {run} {SERVER} {self.port} --size 4099 "
                              "--op-timeout 1 --json") for run in runs]
        for run, client in zip(runs, clients):
            with self.subTest(run):
                self.assert_has(json.loads(self.assert_succeeded(self.finish(client))), iters=10,
                                bytes=len(content), errors=0, maybe_delivered=1)
        for i in range(len(loads)):
            self.assertTrue((self.folder / f"out{i}").read_bytes() == content, loads[i])

    def start_routers(self) -> list[Process]:
        return [self.serve(f"--nid {near} --nid {far} --router {self.port}")
                for near, far in GATEWAYS.items()]

    def test_a_verified_run_outlives_one_of_two_routers(self) -> None:
        routers = self.start_routers()
        self.serve(f"--nid {SERVER} {BACK} {self.port}")
        self.assertIn("router: true", self.ask(f"ping {next(iter(GATEWAYS))}"))
        self.assertEqual(self.rails(f"discover {SERVER} {THERE}"), {SERVER: "up"})
        content = random.Random(6).randbytes(1 << 20)
        client = self.start(f"weft-perf bw {SERVER} {THERE} {self.port} --size 16k --op-timeout 1 "
                            "--data /dev/stdin --output out --json")
        self.wait_until((self.folder / "out").exists, "the client is in session")
        # Stop the router before killing it, so that messages queued at it are lost.
        routers[0].send_signal(signal.SIGSTOP)
        assert client.stdin is not None
        client.stdin.write(content)
        client.stdin.close()
        client.stdin = None
        time.sleep(0.2)
        routers[0].kill()
        routers[0].wait()
        self.assert_has(json.loads(self.assert_succeeded(self.finish(client))), verified=True,
                        transport="tcp1 via tcp")
        self.assertTrue((self.folder / "out").read_bytes() == content)


if __name__ == "__main__":
    main(at_once=3)
