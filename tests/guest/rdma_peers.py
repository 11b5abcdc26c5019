"""Peers that differ, crowd, die and return; a link and a device that do; and bad input."""

import os
import random
import shutil
import signal
import subprocess
import unittest
from pathlib import Path

from harness import BUILD, long, main
from rdma_case import IN_GUEST, MIB, NID, PORT, RdmaCase, run

CONTENT = random.Random(1).randbytes(MIB + 3)
FAR_NID = "198.51.100.2@o2ib"
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]

guest_only = unittest.skipUnless(IN_GUEST, "it changes interfaces, which only the guest allows")


class Peers(RdmaCase):
    def test_mismatched_depths_and_modes(self) -> None:
        self.serve(f"--nid {NID} {PORT} --credits 8 --exposure bounce")
        for op, depth in ("put", 255), ("get", 255), ("put", 2), ("get", 3):
            self.assert_arrives(CONTENT, f"bw --op {op} --credits {depth} --size 5001 --depth 64")

    def test_two_clients_at_one_address(self) -> None:
        self.serve(f"--nid {NID} {PORT}")
        clients = [self.start(f"weft-perf bw {NID} {PORT} --size 65537 --data /dev/stdin "
                              f"--output out{index}") for index in range(2)]
        self.wait_until(lambda: len(list(self.folder.glob("out*"))) == 2, "both are in session")
        contents = [random.Random(index).randbytes(2 * MIB) for index in range(2)]
        for client, content in zip(clients, contents):
            assert client.stdin is not None
            client.stdin.write(content[:MIB])
        for index, (client, content) in enumerate(zip(clients, contents)):
            self.assert_succeeded(self.finish(client, content[MIB:]))
            self.assertTrue((self.folder / f"out{index}").read_bytes() == content)

    def test_a_server_killed_and_restarted_in_mid_transfer(self) -> None:
        for op in "put", "get":
            server = self.serve(f"--nid {NID} {PORT}")
            self.assert_arrives(CONTENT, f"bw --op {op}")
            client = self.start_stream(server, f"bw --op {op}")
            server.kill()
            server.wait()
            self.assert_run_failed(client)
        self.assert_failed(self.execute(f"weft-perf lat {NID} {PORT}"), 1, "nothing listens")

    @long
    def test_a_client_killed_or_frozen_in_mid_transfer(self) -> None:
        server = self.serve(f"--nid {NID} {PORT}")
        for op, number in ("put", signal.SIGKILL), ("get", signal.SIGKILL), ("put", signal.SIGSTOP):
            self.start_stream(server, f"bw --op {op}").send_signal(number)
            self.assert_arrives(CONTENT, f"bw --op {op}")

    @unittest.skipUnless(os.geteuid() == 0, "a privileged port takes root")
    def test_privileged_ports(self) -> None:
        server = self.serve(f"--nid {NID} --privileged-port require --tos 32")
        self.launcher = ["setpriv", "--bounding-set=-net_bind_service"]
        self.assert_failed(self.execute(f"weft-perf lat {NID}"), 1, "refused")
        self.launcher = []
        self.await_line(server, "have it use a privileged port")
        result = self.measure(f"lat {NID} --iters 5 --tos 32 --retries 7")
        self.assertEqual(result["iters"], 5)


@guest_only
class Devices(RdmaCase):
    def assert_recovers(self, nid: str) -> None:
        """The kernel takes a moment to give a port its addresses back."""
        probe = f"weft-perf lat {nid} {PORT} --iters 1"
        self.wait_until(lambda: self.execute(probe).returncode == 0, "the server answers")
        for op in "put", "get":
            self.assert_arrives(CONTENT, f"bw --op {op}", nid)

    @long
    def test_the_link_down_and_up(self) -> None:
        """Without the far end of its veth pair, rxe0 has no carrier."""
        server = self.serve(f"--nid {NID} {PORT}")
        client = self.start_stream(server, "bw")
        run("ip link set v1 down")
        self.assert_run_failed(client)
        self.await_line(server, "is down")
        for command in f"weftd --nid {NID}", f"weft-perf lat {NID} {PORT}":
            self.assert_failed(self.execute(command), 1, "is down")
        run("ip link set v1 up")
        self.assert_recovers(NID)

    def test_the_servers_device_deleted_and_added_again(self) -> None:
        """It runs last of these, as it leaves the second device."""
        subprocess.run(Path(__file__).with_name("two-devices"), check=True)
        server = self.serve(f"--nid {FAR_NID} {PORT}")
        # The first connection to a new emulated device can take longer than the timeout below.
        self.measure(f"lat --iters 1 {FAR_NID} {PORT}")
        client = self.start_stream(server, "bw --op get --peer-timeout 3", FAR_NID)
        run("rdma link delete rxe1")
        self.await_line(server, "rxe1 was removed")
        self.assert_run_failed(client)
        self.assert_failed(self.execute(f"weftd --nid {FAR_NID}"), 1, "v1, which is no RDMA")
        run("rdma link add rxe1 type rxe netdev v1")
        self.await_line(server, "listening at 198.51.100.2 again")
        self.assert_recovers(FAR_NID)

    @long
    def test_the_only_device_deleted_and_added_again(self) -> None:
        server = self.serve(f"--nid {NID} {PORT}")
        client = self.start_stream(server, "bw")
        run("rdma link delete rxe0")
        self.assert_run_failed(client)
        for command in f"weftd --nid {NID}", f"weft-perf lat {NID}":
            self.assert_failed(self.execute(command), 1, "no usable RDMA device")
        run("rdma link add rxe0 type rxe netdev v0")
        self.await_line(server, "again, on rxe0")
        self.assert_recovers(NID)


class BadInput(RdmaCase):
    def become_nobody(self, memlock_kib: int) -> None:
        """From a copy of the programs, since the tree may be closed to other users."""
        copy = self.folder / "copy"
        (copy / "apps").mkdir(parents=True)
        for path in BUILD / "libweft.so.1", BUILD / "apps/weftd", BUILD / "apps/weft-perf":
            shutil.copy(path, copy / path.relative_to(BUILD))
        self.programs = copy / "apps"
        self.launcher = ["prlimit", f"--memlock={memlock_kib << 10}"]
        if os.geteuid() == 0:
            self.launcher += NOBODY
            self.folder.chmod(0o777)
            self.environment["WEFT_RUNTIME_DIR"] = str(self.folder / "run-nobody")
            if IN_GUEST:
                for node in Path("/dev/infiniband").iterdir():
                    node.chmod(0o666)

    def test_addresses(self) -> None:
        self.assert_failed(self.execute(f"weftd --nid 203.0.113.9@o2ib {PORT}"), 1,
                           "not an address of this host")
        self.assert_failed(self.execute(f"weftd --nid 127.0.0.1@o2ib {PORT}"), 1,
                           "lo, which is no RDMA interface")
        self.serve(f"--nid {NID} {PORT}")
        self.assert_failed(self.execute(f"weftd --nid {NID} {PORT}"), 1, "is in use")

    def test_a_low_memlock_limit_without_root(self) -> None:
        self.serve(f"--nid {NID} {PORT}")
        self.become_nobody(64)
        for command in f"weftd --nid {NID} --port 20988", f"weft-perf lat {NID} {PORT}":
            self.assert_failed(self.execute(command), 1,
                               r"memlock limit is 64 KiB, and RDMA needs at least \d+ KiB; .*ulimit")

    @long
    def test_debians_memlock_limit_is_enough_without_root(self) -> None:
        self.become_nobody(8192)
        self.assert_failed(self.execute(f"weftd --nid {NID}"), 1, "port 987 is privileged")
        self.serve(f"--nid {NID} {PORT}")
        for op in "put", "get":
            self.assert_arrives(CONTENT * 9, f"bw --op {op}")


if __name__ == "__main__":
    main()
