"""Access control of exports and of the gateway. Runs in its own network namespace."""

import os
import signal
import socket
import subprocess
import sys
import time

import nbd_raw as nbd
from harness import free_port, main
from nbd_case import GatewayCase
from nbd_raw import MIB

NAMESPACE = ["unshare", "--map-root-user", "--net"] if os.geteuid() != 0 else ["unshare", "--net"]
# A local route makes these addresses usable as sources, but no interface has them.
ELSEWHERE = "198.51.100"
VANISHING = "203.0.113.7"
AS_USER = ["setpriv", "--bounding-set", "-net_bind_service"]


def enter_namespace() -> None:
    if "WEFT_OWN_NETWORK" in os.environ:
        subprocess.run(["ip", "-batch", "-"], text=True, check=True,
                       input=f"link set lo up\nroute add local {ELSEWHERE}.0/24 dev lo\n")
    elif subprocess.run([*NAMESPACE, "true"], stderr=subprocess.DEVNULL, check=False).returncode == 0:
        os.environ["WEFT_OWN_NETWORK"] = "1"
        os.execvp("unshare", [*NAMESPACE, sys.executable, "-B", *sys.argv])


class NetworkCase(GatewayCase):
    def setUp(self) -> None:
        super().setUp()
        if "WEFT_OWN_NETWORK" not in os.environ:
            self.skipTest("this user may not make a network namespace")


class Exports(NetworkCase):
    def start_over_tcp(self, access: str, launcher: list[str], own_nid: str = "") -> None:
        self.nid, self.fabric, self.access = "127.0.0.1@tcp", f"--port {free_port()}", access
        self.make_file("disk", MIB).write_bytes(b"secret" * 1000)
        self.start_target("disk")
        self.launcher = launcher
        self.start_gateway(own_nid and f"--nid {own_nid}")

    def assert_served(self) -> None:
        client = self.attach()
        self.assertEqual((client.write(6, b"x" * 5000), client.read(0, 7)), (0, b"secretx"))

    def assert_refused(self, fix: str, client: str = "127") -> None:
        self.assertEqual(self.connect().greet().status(nbd.GO, nbd.export()), nbd.POLICY)
        self.assertTrue(self.logged(fix))
        time.sleep(0.2)  # the gateway retries every 50 ms, which must not repeat the log line
        self.target.terminate()
        log = self.finish(self.target).stderr
        self.assertRegex(log, f"refused export disk to {client}.*{fix}")
        self.assertEqual(log.count("refused export"), 1, log)

    def test_by_default_nobody_on_the_network_is_served(self) -> None:
        self.start_over_tcp("", [])
        self.assert_refused("add allow=")

    def test_insecure_names_no_client(self) -> None:
        self.start_over_tcp(",insecure", AS_USER)
        self.assert_refused("add allow=")

    def test_another_host_than_the_named_one_is_refused(self) -> None:
        self.start_over_tcp(",allow=127.0.0.2@tcp", [], "127.0.0.3@tcp")
        self.assert_refused("add allow=")

    def test_a_user_on_the_named_host_is_refused(self) -> None:
        self.start_over_tcp(",allow=127.0.0.2@tcp", AS_USER, "127.0.0.2@tcp")
        self.assert_refused("add insecure")

    def test_any_still_needs_a_privileged_port(self) -> None:
        self.start_over_tcp(",allow=any", AS_USER)
        self.assert_refused("add insecure")

    def test_root_on_the_named_host_is_served(self) -> None:
        self.start_over_tcp(",allow=127.0.0.2@tcp", [], "127.0.0.2@tcp")
        self.assert_served()

    def test_root_without_a_nid_goes_by_its_address(self) -> None:
        self.start_over_tcp(",allow=127.0.0.1@tcp", [])
        self.assert_served()

    def test_a_named_nid_is_served_though_the_primary_cannot_connect(self) -> None:
        self.start_over_tcp(",allow=127.0.0.2@tcp", [], "127.0.1.2@tcp1 --nid 127.0.0.2@tcp")
        self.assert_served()

    def test_a_named_primary_that_has_not_connected_admits_nobody(self) -> None:
        self.start_over_tcp(",allow=127.0.1.2@tcp1", [], "127.0.1.2@tcp1 --nid 127.0.0.3@tcp")
        self.assert_refused("add allow=", client="127.0.0.3@tcp")

    def test_any_and_insecure_serve_everyone(self) -> None:
        self.start_over_tcp(",allow=any,insecure", AS_USER)
        self.assert_served()


class Gateways(NetworkCase):
    def is_greeted(self, source: str) -> bool:
        assert isinstance(self.address, tuple)
        with socket.create_connection(self.address, source_address=(source, 0)) as client:
            return client.recv(1) == b"N"

    def test_by_default_only_this_host_is_served(self) -> None:
        self.start_gateway(listen="0.0.0.0:0")
        self.assertEqual([self.is_greeted("127.0.0.9"), self.is_greeted(f"{ELSEWHERE}.7")],
                         [True, False])
        self.wait_until(lambda: self.logged(f"add --allow {ELSEWHERE}.7"), "it names the fix")

    def test_allow_takes_the_place_of_the_default(self) -> None:
        self.start_gateway(f"--allow {ELSEWHERE}.0/28", listen="0.0.0.0:0")
        self.assertEqual([self.is_greeted(source) for source in
                          (f"{ELSEWHERE}.7", f"{ELSEWHERE}.17", "127.0.0.1")], [True, False, False])

    def test_vanished_clients_lose_their_slots_and_live_ones_stay(self) -> None:
        self.start_target()
        self.start_gateway(f"--allow 127.0.0.1 --allow {VANISHING} --peer-timeout 1s",
                           listen="0.0.0.0:0")
        subprocess.run(["ip", "route", "add", "local", VANISHING, "dev", "lo"], check=True)
        quiet, stalled = self.attach(), self.attach()
        stalled.send(nbd.READ, 0, 32 * MIB)
        gone = [nbd.Client(self.address, source=VANISHING) for _ in range(3)]
        self.clients += gone
        gone[0].greet().go()
        gone[1].greet().go()
        self.target.send_signal(signal.SIGSTOP)
        gone[1].send(nbd.READ, 0, 100)  # its reply will never be acknowledged
        # Packets to the address now leave through the loopback interface, and nobody takes them.
        subprocess.run(["ip", "-batch", "-"], text=True, check=True,
                       input=f"route add {VANISHING} dev lo\nroute del local {VANISHING} dev lo\n")
        self.target.send_signal(signal.SIGCONT)
        self.await_counts(clients=2)
        self.assertTrue(self.logged(f"disconnected {VANISHING}"))
        self.assertEqual(quiet.read(0, 1), bytes(1))
        self.assertTrue(stalled.receive().data() == bytes(32 * MIB))

    def test_allow_is_refused_for_a_unix_socket(self) -> None:
        self.assert_failed(self.execute("weft-nbd --target 1@shm --export disk --listen unix:nbd "
                                        "--allow 127.0.0.1"), 2, "for clients on TCP")


class SharedMemory(GatewayCase):
    def test_a_gateway_maps_no_data_of_an_export_that_it_may_not_use(self) -> None:
        self.make_file("hidden", MIB).write_bytes(b"secret!!" * (MIB // 8))
        self.make_file("disk", MIB).write_bytes(b"public!!" * (MIB // 8))
        self.serve(f"--nid {self.nid} --export disk=disk --export hidden=hidden,allow=2@shm")
        self.servers.append(self.start(f"weft-nbd --nid 2@shm --target {self.nid} --export hidden "
                                       "--listen unix:hidden.sock"))
        self.wait_until((self.folder / "hidden.sock").exists, "the other gateway listens")
        self.start_gateway()
        self.clients.append(allowed := nbd.Client(str(self.folder / "hidden.sock")).greet().go())
        client = self.attach()
        for _ in range(20):
            self.assertEqual((allowed.read(0, MIB)[:6], client.read(0, MIB // 8)[:6]),
                             (b"secret", b"public"))
        found = self.mapped_bytes()
        self.assertEqual((b"public!!" in found, b"secret!!" in found), (True, False))


if __name__ == "__main__":
    enter_namespace()
    main(at_once=6)
