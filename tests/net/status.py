"""The status of interfaces that lose their carrier, their address or their switch port."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from typing import Any

import failover
from failover import NETWORKS, nid
from harness import WAIT_LIMIT_S, Process, long, main, stop

SHORT_TIMEOUT = "--peer-timeout 3s"
ROUTES = f"--route tcp1={nid(3, 'tcp')} --route tcp1={nid(4, 'tcp')}"
FAR_NID = nid(3, "tcp1")
LEFT = f"not using {nid(3, 'tcp')} for tcp1"
BACK = f"using {nid(3, 'tcp')} for tcp1 again"
CUT_OFF = "no peer on its network answers"


class Status(failover.Failover):
    """Host 1 is a client and host 2 a server. Hosts 3 and 4 are routers."""

    def run_on(self, host: int, program: str, arguments: str) -> Process:
        """Start a program with its host's runtime folder, and send its output to files."""
        with (self.folder / f"out{host}").open("wb") as out, \
                (self.folder / f"log{host}").open("wb") as log:
            process = subprocess.Popen(
                [*self.entering(host), str(self.programs / program), *arguments.split()],
                env=self.environment_of(host), stdout=out, stderr=log)
        self.addCleanup(stop, process)
        self.wait_until(lambda: "ready" in self.output(host), f"{program} is ready")
        return process

    def environment_of(self, host: int) -> dict[str, str]:
        return {**os.environ, "WEFT_RUNTIME_DIR": str(self.folder / f"run{host}"),
                "RUNTIME_DIRECTORY": str(self.folder)}

    def weftd(self, host: int, arguments: str) -> Process:
        return self.run_on(host, "weftd", arguments)

    def start_router(self, host: int, options: str = "", eal: str = "") -> Process:
        return self.weftd(
            host, f"{eal} --router --nid {nid(host, 'tcp')} --nid {nid(host, 'tcp1')} {options}")

    def output(self, host: int) -> str:
        return (self.folder / f"out{host}").read_text()

    def logged(self, host: int, text: str) -> int:
        return (self.folder / f"log{host}").read_text().count(text)

    def ask(self, host: int, arguments: str) -> str:
        return subprocess.run(
            [*self.entering(host), str(self.programs / "weftctl"), *arguments.split()],
            env=self.environment_of(host), capture_output=True, text=True, check=True,
            timeout=WAIT_LIMIT_S).stdout

    def show(self, host: int, arguments: str) -> Any:
        (answer,) = json.loads(self.ask(host, f"{arguments} --json")).values()
        return answer

    def local_ni(self, host: int, wanted: str) -> Any:
        return next(ni for net in self.show(host, "net show") for ni in net["local NI(s)"]
                    if ni["nid"] == wanted)

    def assert_reports(self, status: str) -> None:
        """Every view of router 3's far NID shows this status."""
        (answer,) = self.show(1, f"ping {nid(3, 'tcp')}")
        self.assertEqual({rail["nid"]: rail["status"] for rail in answer["peer ni"]},
                         {nid(3, "tcp"): "up", FAR_NID: status})
        self.assertEqual(self.local_ni(3, FAR_NID)["status"], status)
        self.assertIn(f'weft_ni_up{{nid="{FAR_NID}"}} {int(status == "up")}\n',
                      self.ask(3, "stats show --prometheus"))
        self.assertEqual([route["state"] for route in self.show(1, "route show")], [status, "up"])

    def await_line(self, host: int, command: str, line: str) -> None:
        """Run an ip command on the host, and wait until the client logs the line again."""
        before = self.logged(1, line)
        start = time.monotonic()
        self.ip(host, command)
        self.wait_until(lambda: self.logged(1, line) > before, f"the client logs: {line}")
        print(f"# {command}: {time.monotonic() - start:.3f} s", file=sys.stderr)

    def start_traffic(self, options: str = "") -> None:
        self.join_two_routers()
        self.start_router(3, options)
        self.start_router(4, options)
        self.run_on(2, "../tests/net/traffic", f"--short --nid {nid(2, 'tcp1')} {options}")
        self.run_on(1, "../tests/net/traffic", f"--short {nid(2, 'tcp1')} {ROUTES} {options}")
        self.await_forwarding(3)
        self.await_forwarding(4)

    def await_forwarding(self, router: int) -> None:
        enough = self.show(router, "stats show")["forwarded"] + 1000
        self.wait_until(lambda: self.show(router, "stats show")["forwarded"] > enough,
                        f"router {router} forwards")

    def assert_fails_over(self, host: int, fault: str, repair: str, cause: str) -> None:
        self.await_line(host, fault, LEFT)
        self.assert_reports("down")
        self.assertIn(cause, self.local_ni(3, FAR_NID)["cause"])
        self.await_forwarding(4)
        self.await_line(host, repair, BACK)
        self.assert_reports("up")
        self.await_forwarding(3)
        self.assertEqual(self.logged(3, f"{FAR_NID} on tcp1 is down: {cause}"), 1)
        self.assertNotRegex(self.output(1) + self.output(2), "never-sent|corrupt")

    def test_status_of_a_lost_carrier_or_address_is_pushed_to_an_initiator(self) -> None:
        # The peer timeout is long, so only a push can tell the client.
        self.start_traffic("--peer-timeout 120s")
        self.assert_fails_over(0, "link set tcp1h3 down", "link set tcp1h3 up",
                               "its interface is down or has no carrier")
        address = f"{NETWORKS['tcp1']}.3/24 dev tcp1"
        self.assert_fails_over(3, f"address delete {address}", f"address add {address}",
                               "no interface has its address")
        self.assertEqual((self.logged(3, "is down:"), self.logged(3, "is up again")), (2, 2))

    def leave_the_bridge(self, options: str) -> None:
        self.start_traffic(options)
        self.assert_fails_over(0, "link set tcp1h3 nomaster", "link set tcp1h3 master tcp1", CUT_OFF)
        self.assertEqual(self.logged(3, f"{FAR_NID} on tcp1 is up again"), 1)

    def test_status_of_a_port_that_leaves_its_bridge(self) -> None:
        self.leave_the_bridge(SHORT_TIMEOUT)

    @long
    def test_status_of_a_port_that_leaves_its_bridge_with_the_default_timeout(self) -> None:
        self.leave_the_bridge("")

    def test_status_goes_down_while_the_only_server_refuses_and_comes_back_unasked(self) -> None:
        self.join_two_routers()
        self.start_router(3, SHORT_TIMEOUT)
        server = self.weftd(2, f"--nid {nid(2, 'tcp1')}")
        ping = f"ping {nid(2, 'tcp1')} --route tcp1={nid(3, 'tcp')} --timeout 1"
        self.ask(1, ping)
        server.send_signal(signal.SIGKILL)
        self.assertRaises(subprocess.CalledProcessError, self.ask, 1, ping)
        self.wait_until(lambda: self.logged(3, f"{FAR_NID} on tcp1 is down"), "it is down")
        self.weftd(2, f"--nid {nid(2, 'tcp1')}")
        self.wait_until(lambda: self.logged(3, f"{FAR_NID} on tcp1 is up again"), "it is up")

    def test_status_is_not_kept_up_by_a_client_that_dials_it_from_the_near_side(self) -> None:
        self.join_two_routers()
        self.ip(1, f"route add default via {NETWORKS['tcp']}.3")
        self.start_router(3, SHORT_TIMEOUT)
        self.weftd(2, f"--nid {nid(2, 'tcp1')} {SHORT_TIMEOUT}")
        self.ask(1, f"ping {nid(2, 'tcp1')} --route tcp1={nid(3, 'tcp')} --timeout 3")
        self.run_on(1, "../tests/net/traffic", f"--short {FAR_NID} {SHORT_TIMEOUT}")
        self.wait_until(lambda: f"{NETWORKS['tcp']}.1@tcp1" in self.ask(3, "peer show"),
                        "the client has dialled the far NID")
        self.ip(0, "link set tcp1h3 nomaster")
        self.wait_until(lambda: self.logged(3, f"{FAR_NID} on tcp1 is down"), "it is down")

    def test_status_of_an_initiators_rail_reaches_both_ends(self) -> None:
        self.join(1, *NETWORKS)
        self.join(2, *NETWORKS)
        options = "--short --peer-timeout 120s"
        self.run_on(2, "../tests/net/traffic",
                    f"--nid {nid(2, 'tcp')} --nid {nid(2, 'tcp1')} {options}")
        self.run_on(1, "../tests/net/traffic", f"{nid(2, 'tcp')} {options}")

        def states(host: int) -> list[str]:
            return [rail["state"] for peer in self.show(host, "peer show")
                    for rail in peer["peer ni"] if "@tcp" in rail["nid"]]

        self.wait_until(lambda: states(1) == states(2) == ["up", "up"], "both rails are up")
        self.ip(0, "link set tcp1h1 down")
        self.wait_until(lambda: states(1) == states(2) == ["up", "down"], "both ends know")
        self.assertEqual(self.logged(1, f"{NETWORKS['tcp1']}.1 on tcp1 is down:"), 1)
        self.ip(0, "link set tcp1h1 up")
        self.wait_until(lambda: states(1) == states(2) == ["up", "up"], "the rail is back")

    def test_status_of_an_initiators_only_rail_costs_no_message(self) -> None:
        self.join(1, "tcp")
        self.join(2, "tcp")
        self.run_on(2, "../tests/net/traffic", f"--short --nid {nid(2, 'tcp')}")
        self.run_on(1, "../tests/net/traffic", f"--short {nid(2, 'tcp')}")
        self.wait_until(lambda: "delivered" in self.output(1), "messages arrive")
        self.await_line(0, "link set tcph1 down", "is down:")
        self.await_line(0, "link set tcph1 up", "is up again")
        before = self.output(1).count("delivered")
        self.wait_until(lambda: self.output(1).count("delivered") > before + 100, "they go on")
        self.assertNotRegex(self.output(1), "never-sent|maybe-sent")

    def test_status_decides_which_address_an_initiator_is_known_by(self) -> None:
        """The server takes each source address for a peer, so the initiator keeps to one."""
        self.join(1, *NETWORKS)
        self.join(3, *NETWORKS)
        self.weftd(3, f"--router --nid {nid(3, 'tcp')} --nid {FAR_NID} --nid 127.0.0.3@tcp2")
        self.hosts[2] = self.hosts[3]
        self.run_on(2, "../tests/net/traffic", "--short --nid 127.0.0.2@tcp2")
        self.run_on(1, "../tests/net/traffic", f"--short 127.0.0.2@tcp2 --route tcp2={nid(3, 'tcp')} "
                                               f"--route tcp2={FAR_NID}")
        self.await_forwarding(3)
        before = self.received_bytes(3, "tcp1")
        for _ in range(5):
            self.await_forwarding(3)
        self.assertLess(self.received_bytes(3, "tcp1") - before, 10_000)
        self.ip(0, "link set tcph1 down")
        self.wait_until(lambda: self.received_bytes(3, "tcp1") > before + 200_000, "it has moved")

    def test_status_of_a_node_that_does_not_route(self) -> None:
        script = shutil.which("dpdk-telemetry.py")
        if script is None:
            self.skipTest("dpdk-telemetry.py is missing; install dpdk-dev")
        self.join(1, "tcp")
        self.join(3, *NETWORKS)
        self.ip(0, "link set tcp1h3 down")
        self.weftd(3, f"--telemetry -- --nid {nid(3, 'tcp')} --nid {FAR_NID} --nid 127.0.0.4@tcp2")
        self.wait_until(lambda: self.logged(3, "is down:"), "it has seen the carrier")
        expected = {nid(3, "tcp"): "up", FAR_NID: "down", "127.0.0.4@tcp2": "up"}
        (answer,) = self.show(1, f"ping {nid(3, 'tcp')}")
        self.assertEqual({rail["nid"]: rail["status"] for rail in answer["peer ni"]}, expected)
        self.assertEqual({name: self.local_ni(3, name)["status"] for name in expected}, expected)
        line = subprocess.run([script], input="/weft/nis", env=self.environment_of(3), text=True,
                              capture_output=True, check=True, timeout=WAIT_LIMIT_S).stdout
        self.assertEqual(dict(map(str.split, json.loads(line[line.index("{"):])["/weft/nis"])),
                         {**expected, "0@lo": "up"})


if __name__ == "__main__":
    main()
