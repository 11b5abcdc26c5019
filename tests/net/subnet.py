"""Hosts with two interfaces on one subnet and one switch."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path

from failover import BUSY_BYTES, TIMEOUT, Failover
from harness import Process, main

NICS = (0, 1)


def address(host: int, nic: int) -> str:
    return f"192.0.2.{host}{nic}"


def nids(host: int) -> str:
    return " ".join(f"--nid {address(host, nic)}@tcp" for nic in NICS)


class Subnet(Failover):
    """Interface dataN of host H has the address 192.0.2.HN, and its cable is hHnN on the switch."""

    def plug(self, host: int, nics: tuple[int, ...] = NICS, rp_filter: int = 0) -> None:
        self.hosts[host] = self.hold([*self.entering(0), "unshare", "--net"])
        for name, value in (("rp_filter", rp_filter), ("arp_ignore", 0), ("arp_announce", 0)):
            for scope in "all", "default":
                self.shell(host, f"echo {value} >/proc/sys/net/ipv4/conf/{scope}/{name}")
        for nic in nics:
            self.ip(0, f"link add h{host}n{nic} master tcp up type veth "
                       f"peer name data{nic} netns {self.hosts[host]}")
            self.ip(host, f"address add {address(host, nic)}/24 dev data{nic}",
                    f"link set data{nic} up", "link set lo up")

    def shell(self, host: int, command: str) -> None:
        subprocess.run([*self.entering(host), "sh", "-ec",
                        f'PATH=$PATH:/usr/sbin:/sbin; sudo() {{ "$@"; }}; {command}'],
                       check=True, stdout=subprocess.DEVNULL)

    def fixes(self, host: int, options: str) -> list[str]:
        report = json.loads(self.on(host).execute(f"weftctl doctor --json {options}").stdout)
        return [check["fix"] for check in report["doctor"]["checks"]
                if check["check"] == "subnet" and check["status"] != "ok"]

    def follow_doctor(self, host: int) -> None:
        fixes = self.fixes(host, nids(host))
        self.assertTrue(fixes)
        for fix in fixes:
            self.shell(host, fix)
        self.assertEqual(self.fixes(host, nids(host)), [])

    def log_of_a_start(self, host: int, options: str) -> str:
        server = self.on(host).serve(options)
        server.terminate()
        return self.finish(server).stderr

    def sent_bytes(self, host: int, nic: int) -> int:
        lines = Path(f"/proc/{self.hosts[host]}/net/dev").read_text().splitlines()
        return next(int(line.split()[9]) for line in lines if line.split()[0] == f"data{nic}:")

    def await_sending(self, host: int, *nics: int) -> None:
        enough = {nic: self.sent_bytes(host, nic) + BUSY_BYTES for nic in nics}
        self.wait_until(lambda: all(self.sent_bytes(host, nic) >= enough[nic] for nic in nics),
                        f"host {host} sends on {nics}")

    def stream(self, target_nic: int = 0) -> tuple[Process, Process]:
        receiver = self.run_traffic(2, nids(2))
        return self.run_traffic(1, f"{address(2, target_nic)}@tcp {nids(1)}"), receiver

    def ping(self, host: int, target: str, options: str = "") -> None:
        self.assert_succeeded(self.on(host).execute(f"weftctl ping {target}@tcp --timeout 20 {options}"))

    def test_subnet_both_carry_data_with_no_host_settings(self) -> None:
        self.plug(1)
        self.plug(2)
        sender, receiver = self.stream(target_nic=1)
        self.await_sending(1, *NICS)
        self.ip(0, "link set h1n0 down")
        self.await_sending(1, 1)
        self.assert_nothing_is_lost(sender, receiver)

    def test_subnet_after_doctors_commands_any_cable_may_be_cut(self) -> None:
        for host in 1, 2:
            self.plug(host, rp_filter=1)
            self.assertRegex(self.log_of_a_start(host, nids(host)),
                             "data1 shares its subnet with data0.* ARP settings and a source route; "
                             "`weftctl doctor")
            self.follow_doctor(host)
            self.assertNotIn("subnet", self.log_of_a_start(host, nids(host)))
        sender, receiver = self.stream()
        for host, nic in (1, 0), (2, 0), (1, 1), (2, 1):
            self.await_sending(1, *NICS)
            for each in NICS:
                self.await_traffic_at(2, f"data{each}")
            self.ip(0, f"link set h{host}n{nic} nomaster")
            before = (self.folder / "traffic1").read_text().count("maybe-sent")
            self.wait_until(lambda: (self.folder / "traffic1").read_text().count("maybe-sent") > before,
                            "the sender gives the rail up")
            if host == 1:
                self.await_sending(1, 1 - nic)
            else:
                self.await_traffic_at(2, f"data{1 - nic}")
            self.ip(0, f"link set h{host}n{nic} master tcp")
        self.await_sending(1, *NICS)
        self.assert_nothing_is_lost(sender, receiver)

    def test_subnet_a_listener_answers_by_its_own_interface(self) -> None:
        self.plug(1, nics=(0,))
        self.plug(2)
        self.on(2).serve(nids(2))
        self.ip(0, "link set h2n0 down")
        self.ping(1, address(2, 1))

    def test_subnet_strict_filtering_leaves_every_nid_reachable(self) -> None:
        self.plug(1, rp_filter=1)
        self.plug(2, rp_filter=1)
        self.on(2).serve(nids(2))
        self.assertEqual(self.on(1).measure(f"lat {address(2, 1)}@tcp --nid {address(1, 1)}@tcp "
                                            "--iters 5")["errors"], 0)

    def test_subnet_a_peer_that_sends_to_the_wrong_interface_is_reachable(self) -> None:
        self.plug(1)
        self.plug(2, nics=(0,))
        self.ip(1, "link set data0 address 02:00:00:00:00:10")
        self.ip(2, f"neighbour replace {address(1, 1)} lladdr 02:00:00:00:00:10 dev data0")
        self.on(2).serve(f"--nid {address(2, 0)}@tcp")
        self.assertEqual(self.on(1).measure(f"lat {address(2, 0)}@tcp --nid {address(1, 1)}@tcp "
                                            "--iters 5 --peer-timeout 5s")["errors"], 0)

    def test_subnet_processes_of_one_host_reach_each_other(self) -> None:
        self.plug(1)
        self.on(1).serve(f"--nid {address(1, 1)}@tcp")
        self.assert_failed(self.execute(f"weftd --nid {address(1, 1)}@tcp"), 1, "is in use")
        self.ping(1, address(1, 1))
        self.assertEqual(self.measure(f"lat {address(1, 1)}@tcp --nid {address(1, 0)}@tcp "
                                      f"--iters 5 {TIMEOUT}")["errors"], 0)

    def test_subnet_peers_behind_a_gateway_are_served_by_either_interface(self) -> None:
        self.plug(2)
        self.plug(3, nics=(0,))
        self.join(1, "tcp1")
        self.ip(0, f"link add far master tcp1 up type veth peer name far netns {self.hosts[3]}")
        self.ip(3, "address add 198.51.100.3/24 dev far", "link set far up")
        self.shell(3, "echo 1 >/proc/sys/net/ipv4/ip_forward")
        self.ip(1, "route add default via 198.51.100.3")
        self.ip(2, f"route add default via {address(3, 0)} dev data0",
                "address add 203.0.113.2/32 dev lo")
        self.ip(3, f"route add 203.0.113.2 via {address(2, 1)}")
        self.assertEqual(self.fixes(2, "--nid 203.0.113.2@tcp"), [])
        self.on(2).serve(f"{nids(2)} --nid 203.0.113.2@tcp")
        for target in address(2, 0), address(2, 1), "203.0.113.2":
            self.ping(1, target, "--no-discovery")
        self.follow_doctor(2)
        self.ip(0, "link set h2n0 down")
        self.ip(3, "neighbour flush all")
        self.ping(1, address(2, 1), "--no-discovery")

    def assert_follows(self, nics: tuple[int, ...], change: Callable[[], None], nic: int = 0) -> None:
        """Host 1's running weftd must move its NID to data1, the only way after the change."""
        self.plug(1, nics)
        self.plug(2, nics=(0,))
        self.shell(1, "sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2")
        own, gateway = address(1, nic), f"{address(2, 0)}@tcp"
        self.on(1).serve(f"--nid {own}@tcp --route tcp1={gateway} {TIMEOUT}")
        change()
        self.ping(2, own)
        self.launcher = [*self.entering(2), "env", f"WEFT_RUNTIME_DIR={self.folder}/gateway"]
        self.serve(f"--nid {gateway} --nid 127.0.0.1@tcp1 --router")
        self.wait_until(lambda: "state: up" in self.on(1).execute("weftctl route show").stdout,
                        "host 1 has dialled its gateway")

    def add_data1(self, own: str) -> None:
        """Disconnect data0, which the IP routes still prefer, and add a working data1."""
        self.ip(0, "link set h1n0 nomaster",
                f"link add h1n1 master tcp up type veth peer name data1 netns {self.hosts[1]}")
        self.ip(1, f"address add {own}/24 dev data1", "link set data1 up")

    def test_subnet_binding_follows_an_address_to_another_interface(self) -> None:
        self.assert_follows(NICS, lambda: self.ip(
            1, f"address del {address(1, 0)}/24 dev data0", "link set data0 down",
            f"address add {address(1, 0)}/24 dev data1"))

    def test_subnet_binding_follows_an_address_when_the_dead_interface_keeps_it_too(self) -> None:
        self.assert_follows(NICS, lambda: self.ip(
            1, "link set data0 down", f"address add {address(1, 0)}/24 dev data1"))

    def test_subnet_binding_follows_an_interface_that_is_made_again(self) -> None:
        def make_again() -> None:
            self.ip(1, "link del data1")
            self.add_data1(address(1, 1))
        self.assert_follows(NICS, make_again, nic=1)

    def test_subnet_binding_begins_when_the_subnet_comes_to_be_shared(self) -> None:
        def share() -> None:
            self.ip(1, f"address del {address(1, 0)}/24 dev data0",
                    f"address add {address(1, 5)}/24 dev data0")
            self.add_data1(address(1, 0))
        self.assert_follows((0,), share)

    def test_subnet_rdma_always_needs_a_source_route(self) -> None:
        self.plug(1)
        self.assertEqual([len(self.fixes(1, f"--nid {address(1, 1)}@{network}"))
                          for network in ("tcp", "o2ib")], [1, 2])


if __name__ == "__main__":
    main()
