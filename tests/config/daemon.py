"""weftd with a configuration file."""

import os
import socket
from pathlib import Path

from harness import CORES, Case, free_port, main

EXAMPLES = Path(__file__).parents[2] / "config"
SHM = "net: [{net type: shm, local NI(s): [{nid: 7@shm}]}]\n"


class Daemon(Case):
    def write(self, text: str) -> None:
        (self.folder / "node.yaml").write_text(text)

    def check(self, flags: str = "") -> str:
        return self.assert_succeeded(self.execute(f"weftd --config node.yaml --check {flags}"))

    def test_the_file_decides_and_systemd_is_told(self) -> None:
        port = free_port()
        self.write("net: [{net type: tcp, local NI(s): [{interfaces: {0: lo}}]}]\n"
                   f"global: {{port: {port}}}\ncpt: {{cores: {CORES[-1]}, wait: sleep}}\n"
                   "selftest: {enable: yes}\n")
        manager = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        manager.bind(str(self.folder / "notify"))
        manager.settimeout(60)
        self.environment["NOTIFY_SOCKET"] = manager.getsockname()
        server = self.serve("--config node.yaml")
        self.assertIn("ready on 127.0.0.1@tcp: 1 worker, sleep wait", self.greeting)
        self.assertEqual(manager.recv(64), b"READY=1")
        self.assertEqual(self.measure(f"lat 127.0.0.1@tcp --port {port} --selftest --iters 2")
                         ["errors"], 0)
        self.assertEqual(os.sched_getaffinity(server.pid), {CORES[-1]})
        server.terminate()
        self.assertEqual(manager.recv(64), b"STOPPING=1")
        self.assert_succeeded(self.finish(server))

    def test_flags_override_the_file_even_with_a_default(self) -> None:
        self.write(SHM + "cpt: {cores: 1000-1001, workers: 2, wait: spin}\n")
        self.serve(f"-l {CORES[0]} -- --wait adaptive --config node.yaml --nid 8@shm")
        self.assertIn("ready on 8@shm: 1 worker, adaptive wait", self.greeting)

    def test_workers_need_no_cores(self) -> None:
        self.write(SHM + "cpt: {workers: 3}\n")
        self.serve("--config node.yaml")
        self.assertIn("ready on 7@shm: 3 workers", self.greeting)

    def test_the_first_example_runs(self) -> None:
        self.serve(f"--config {EXAMPLES / 'one-host.yaml'}")
        self.assertIn("ready on 1@shm: 1 worker, adaptive wait", self.greeting)

    def test_exports_are_opened_but_not_by_check(self) -> None:
        self.write(f"export: [{{name: a, ram: 1m}}, {{name: b, path: '{self.folder}/no,ne'}}]\n")
        checked = self.execute("weftd --config node.yaml --check")
        self.assertEqual(checked.stdout, "valid: node on 1@shm, 0 routes, 0 peers, 2 exports\n")
        self.assertIn("export b would not open on this host", checked.stderr)
        self.assertFalse(self.runtime.exists())
        self.assert_failed(self.execute("weftd --config node.yaml"), 1, "/no,ne")
        self.assertIn(" 1 export\n", self.check("--export c=ram:1m"))

    def test_an_export_that_no_network_client_can_use_is_named(self) -> None:
        exports = ("--export a=ram:1m,insecure --export b=ram:1m,allow=any "
                   "--export c=ram:1m,allow=127.0.0.1@tcp,insecure")
        server = self.serve(f"--nid 127.0.0.1@tcp --port {free_port()} --hugepages never {exports}")
        server.terminate()
        self.assertRegex(self.finish(server).stderr,
                         r"\Aweftd: export a names no client.* allow=NID or allow=any .*\n\Z")
        self.assertEqual(self.execute(f"weftd --check {exports}").stderr, "")

    def test_check_judges_the_file_and_the_flags_together(self) -> None:
        self.write((EXAMPLES / "router.yaml").read_text())
        self.assertEqual(
            self.check("--router-credits 2 --route tcp5=192.0.2.3@tcp"),
            "valid: router on 192.0.2.9@tcp 198.51.100.9@o2ib, 1 route, 0 peers, 0 exports\n")
        self.assert_failed(self.execute("weftd --config node.yaml --check --nid 7@shm"), 2,
                           "a router joins networks")

    def test_nodes_share_a_file_and_differ_in_a_flag(self) -> None:
        self.write("peer: [{primary nid: 192.0.2.1@tcp}, {primary nid: 192.0.2.2@tcp}]\n")
        self.assertIn(" 1 peer,", self.check("--nid 192.0.2.2@tcp"))

    def test_a_wrong_file_starts_nothing(self) -> None:
        self.assert_failed(self.execute("weftd --config node.yaml"), 1, "node.yaml: No such file")
        self.write(SHM + "global:\n  peer_credits: 300\n")
        self.assert_failed(self.execute("weftd --config node.yaml"), 2,
                           "node.yaml:3: peer_credits: '300' .* from 2 to 255")
        self.assertFalse(self.runtime.exists())

    def test_check_admits_the_longest_runtime_dir_that_starts_and_no_longer(self) -> None:
        longest = f"{self.folder}/".ljust(87, "x")
        self.write(f"global: {{runtime_dir: {longest}x}}\n")
        self.assert_failed(self.execute("weftd --config node.yaml --check"), 2,
                           "node.yaml:1: runtime_dir: .* at most 87 bytes")
        self.write(f"global: {{runtime_dir: {longest}}}\n")
        self.serve("--config node.yaml")

    def test_too_few_entries_are_named(self) -> None:
        self.write("global: {max_entries: 1}\n")
        self.assert_failed(self.execute("weftd --config node.yaml"), 2, "max_entries .* raise it")

    def test_notes_go_to_standard_error(self) -> None:
        self.write("global:\n  numa_range: 0\n")
        checked = self.execute("weftd --config node.yaml --check")
        self.assertEqual(checked.returncode, 0)
        self.assertRegex(checked.stderr, r"\Aweftd: node.yaml:2: numa_range: ignored: .*\n\Z")


if __name__ == "__main__":
    main(at_once=3)
