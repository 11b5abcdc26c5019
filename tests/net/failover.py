"""Rails and routers that fail in mid-transfer, between network namespaces of the test's own."""

import collections
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from harness import BUILD, CORES, Case, Process, main, stop

# This timeout is long enough for a busy machine, and gives failover within two seconds.
TIMEOUT = "--peer-timeout 1s"
NETWORKS = {"tcp": "192.0.2", "tcp1": "198.51.100"}
BUSY_BYTES = 20_000_000
UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]

Log = list[tuple[str, int, float]]


def nid(host: int, network: str) -> str:
    return f"{NETWORKS[network]}.{host}@{network}"


class Failover(Case):
    """Host N has the address N on each network that it joins. Each network is a bridge."""

    def setUp(self) -> None:
        super().setUp()
        if not shutil.which("ip"):
            self.skipTest("ip is missing; install iproute2")
        if subprocess.run([*UNSHARE, "true"], check=False, capture_output=True).returncode:
            self.skipTest("this user may not make network namespaces")
        self.hosts = {0: self.hold(UNSHARE)}
        for network in NETWORKS:
            self.ip(0, f"link add {network} up type bridge")

    def hold(self, command: list[str]) -> int:
        """Start a process that keeps a namespace alive, and return its PID."""
        holder = subprocess.Popen([*command, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE,
                                  stdout=subprocess.PIPE)
        self.addCleanup(stop, holder)
        assert holder.stdout is not None
        holder.stdout.readline()
        return holder.pid

    def entering(self, host: int) -> list[str]:
        return ["nsenter", "--user", "--net", "--preserve-credentials", "-t", str(self.hosts[host])]

    def ip(self, host: int, *commands: str) -> None:
        subprocess.run([*self.entering(host), "ip", "-batch", "-"], input="\n".join(commands),
                       text=True, check=True)

    def join(self, host: int, *networks: str) -> None:
        self.hosts[host] = self.hold([*self.entering(0), "unshare", "--net"])
        for network in networks:
            self.ip(0, f"link add {network}h{host} master {network} up type veth "
                       f"peer name {network} netns {self.hosts[host]}")
            self.ip(host, f"address add {NETWORKS[network]}.{host}/24 dev {network}",
                    f"link set {network} up", "link set lo up")

    def on(self, host: int) -> "Failover":
        self.launcher = self.entering(host)
        return self

    def received_bytes(self, host: int, network: str) -> int:
        lines = Path(f"/proc/{self.hosts[host]}/net/dev").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.split()[0] == f"{network}:")

    def await_traffic_at(self, host: int, network: str) -> None:
        enough = self.received_bytes(host, network) + BUSY_BYTES
        self.wait_until(lambda: self.received_bytes(host, network) >= enough,
                        f"host {host} is busy on {network}")

    def run_traffic(self, host: int, arguments: str) -> Process:
        log = self.folder / f"traffic{host}"
        with log.open("wb") as output:
            process = subprocess.Popen([*self.entering(host), str(BUILD / "tests/net/traffic"),
                                        *f"{arguments} {TIMEOUT}".split()],
                                       env=self.environment, stdout=output)
        self.addCleanup(stop, process)
        self.wait_until(lambda: log.stat().st_size > 0, "the traffic program is ready")
        return process

    def stop_and_read_log(self, host: int, program: Process) -> Log:
        program.terminate()
        self.assertEqual(program.wait(), 0)
        lines = (line.split() for line in (self.folder / f"traffic{host}").read_text().splitlines())
        return [(outcome, int(number), float(at)) for outcome, number, at in lines
                if outcome != "ready"]

    def assert_nothing_is_lost(self, sender: Process, receiver: Process) -> Log:
        """Stop both programs and compare their logs. Returns the sender's."""
        sent = self.stop_and_read_log(1, sender)
        arrived = self.stop_and_read_log(2, receiver)
        outcomes = collections.Counter(outcome for outcome, _, _ in sent + arrived)
        copies = collections.Counter(number for _, number, _ in arrived)
        whole = {number for outcome, number, _ in arrived if outcome == "received"}
        self.assertEqual((outcomes["corrupt"], outcomes["never-sent"], max(copies.values())),
                         (0, 0, 1))
        delivered = {number for outcome, number, _ in sent if outcome == "delivered"}
        self.assertTrue(delivered)
        self.assertLessEqual(delivered, whole)
        return sent

    def assert_failed_over(self, sender: Process, receiver: Process, fault_s: float,
                           silent: bool = True) -> None:
        """Check the logs and print the failover times. A silent fault must have caught a message."""
        sent = self.assert_nothing_is_lost(sender, receiver)
        outcomes = collections.Counter(outcome for outcome, _, _ in sent)
        if silent:
            self.assertGreater(outcomes["maybe-sent"], 0)
        times = [at for outcome, _, at in sent if outcome == "delivered"]
        pause = max(later - earlier for earlier, later in zip(times, times[1:]))
        moved = max((at - fault_s for outcome, _, at in sent if outcome == "maybe-sent"), default=0)
        print(f"# {dict(outcomes)}; all had moved over after {moved:.2f} s, "
              f"and the longest pause was {pause:.3f} s", file=sys.stderr)

    def lose_a_rail(self, sender_options: str, cut: str, heal: str, silent: bool) -> None:
        """Cut and heal one rail. Only a silent cut is sure to make some message fail."""
        self.join(1, *NETWORKS)
        self.join(2, *NETWORKS)
        receiver = self.run_traffic(2, f"--nid {nid(2, 'tcp')} --nid {nid(2, 'tcp1')}")
        sender = self.run_traffic(1, f"{nid(2, 'tcp')} {sender_options}")
        self.await_traffic_at(2, "tcp1")
        self.await_traffic_at(2, "tcp")
        fault_s = time.monotonic()
        self.ip(0, cut)
        self.wait_until(lambda: not silent or "maybe-sent" in (self.folder / "traffic1").read_text(),
                        "the sender gives the rail up")
        self.await_traffic_at(2, "tcp1")
        self.ip(0, heal)
        self.await_traffic_at(2, "tcp")
        self.assert_failed_over(sender, receiver, fault_s, silent)

    def test_a_rail_that_falls_silent_is_left_and_taken_back(self) -> None:
        self.lose_a_rail(f"--nid {nid(1, 'tcp')} --nid {nid(1, 'tcp1')}",
                         "link set tcph2 nomaster", "link set tcph2 master tcp", silent=True)

    def test_an_initiator_leaves_and_takes_back_a_rail_that_loses_its_carrier(self) -> None:
        self.lose_a_rail("", "link set tcph1 down", "link set tcph1 up", silent=False)

    def router(self, host: int, eal: str = "") -> Process:
        return self.on(host).serve(
            f"{eal} --router --nid {nid(host, 'tcp')} --nid {nid(host, 'tcp1')} {TIMEOUT}")

    def join_two_routers(self) -> None:
        self.join(1, "tcp")
        self.join(2, "tcp1")
        self.join(3, *NETWORKS)
        self.join(4, *NETWORKS)

    def test_a_router_that_is_killed_is_left_and_taken_back(self) -> None:
        self.join_two_routers()
        victim = self.router(3)
        self.router(4)
        receiver = self.run_traffic(2, f"--nid {nid(2, 'tcp1')}")
        sender = self.run_traffic(1, f"{nid(2, 'tcp1')} --route tcp1={nid(3, 'tcp')} "
                                 f"--route tcp1={nid(4, 'tcp')}")
        self.await_traffic_at(4, "tcp")
        self.await_traffic_at(3, "tcp")
        # Stop the router first, so that it is sure to hold some messages when it is killed.
        fault_s = time.monotonic()
        victim.send_signal(signal.SIGSTOP)
        self.await_traffic_or_failure()
        victim.kill()
        victim.wait()
        self.await_traffic_at(4, "tcp")
        self.router(3)
        self.await_traffic_at(3, "tcp")
        self.assert_failed_over(sender, receiver, fault_s)

    def await_traffic_or_failure(self) -> None:
        before = self.received_bytes(4, "tcp")
        self.wait_until(lambda: self.received_bytes(4, "tcp") > before + BUSY_BYTES
                        or "maybe-sent" in (self.folder / "traffic1").read_text(),
                        "the sender has gone on")

    def test_a_router_whose_far_side_is_down_says_so(self) -> None:
        self.join_two_routers()
        self.router(3)
        self.ip(0, "link set tcp1h3 down")
        ping = f"weftctl ping {nid(2, 'tcp1')} --route tcp1={nid(3, 'tcp')} --timeout 1"
        self.wait_until(lambda: "interfaces there are down" in self.on(1).execute(ping).stderr,
                        "the route is refused")

    def test_several_workers_everywhere_verify_through_both_gateways(self) -> None:
        eal = f"--lcores=(0-2)@({CORES[0]}-{CORES[-1]}) --"
        self.join_two_routers()
        routers = [self.router(3, eal), self.router(4, eal)]
        self.on(2).serve(f"{eal} --nid {nid(2, 'tcp1')} --route tcp={nid(3, 'tcp1')} "
                         f"--route tcp={nid(4, 'tcp1')}")
        for test, size in (("bw", "300k"), ("lat", "64")):
            result = self.on(1).measure(f"{test} {nid(2, 'tcp1')} --verify --size {size} --iters 60 "
                                        f"--route tcp1={nid(3, 'tcp')} --route tcp1={nid(4, 'tcp')}")
            self.assert_has(result, iters=60, errors=0, verified=True)
        for router in routers:
            shown = self.assert_succeeded(self.execute(f"weftctl stats show --json --engine {router.pid}"))
            self.assertGreater(json.loads(shown)["statistics"]["forwarded"], 30)
        self.on(3).serve(f"{eal} --nid {nid(3, 'tcp')} --nid {nid(3, 'tcp1')} --nid 3@shm --port 999")
        self.assertEqual(self.on(4).measure(f"bw {nid(3, 'tcp1')} --verify --size 300k --iters 60 "
                                            "--port 999")["errors"], 0)


if __name__ == "__main__":
    main()
