"""Each of weftctl's verbs, what it refuses, and who may use the socket."""

import json
import os
import shutil
import socket
import stat
import subprocess
import sys
from pathlib import Path

import yaml

from harness import CORES, NID, WAIT_LIMIT_S, main
from operator_case import Operator

OWN = "127.0.0.1@tcp"
GATEWAY = "127.0.0.9@tcp"
PEER = ["127.0.0.5@tcp", "127.0.1.5@tcp1", "127.0.2.5@tcp2"]
NOBODY = 65534
MAX_REQUEST_BYTES = 2 << 20

# A file as lnetctl exports it, including keys that weft ignores.
FROM_LUSTRE = """\
net:
    - net type: lo
      local NI(s):
        - nid: 0@lo
          status: up
    - net type: tcp3
      local NI(s):
        - nid: 127.0.0.1@tcp3
          status: up
          interfaces:
              0: lo
          tunables:
              peer_timeout: 180
route:
    - net: o2ib7
      gateway: 127.0.0.9@tcp3
      hop: -1
      priority: 0
global:
    numa_range: 0
"""


class Verbs(Operator):
    def control_socket(self) -> Path:
        (path,) = self.runtime.glob("*.control")
        return path

    def test_nets_are_added_shown_and_deleted(self) -> None:
        self.serve(f"--nid {NID} {self.port}")
        self.do("net add --net TCP0 --if lo")
        self.do("net add --nid 127.0.0.2@tcp,8@shm")
        self.assertEqual(self.nids(), [NID, "8@shm", OWN, "127.0.0.2@tcp", "0@lo"])
        shown = yaml.safe_load(self.assert_succeeded(self.ctl("net show --net tcp -v")))
        self.assertEqual([net["net type"] for net in shown["net"]], ["tcp"])
        self.assert_has(shown["net"][0]["local NI(s)"][0], status="up", interfaces={0: "lo"})
        self.assert_succeeded(self.ctl(f"ping {OWN} {self.port}"))
        self.assert_failed(self.ctl("net add --nid 9@shm,192.0.2.77@tcp"), 1, "192.0.2.77")
        self.assert_failed(self.ctl("net add --net tcp --if lo,nothing0"), 1, "no interface 'nothing0'")
        self.do("net del --net tcp")
        self.do("net del --nid 8@shm")
        self.assert_failed(self.ctl("net del --net tcp"), 1, "not on tcp")
        self.assert_failed(self.ctl(f"net del --nid {NID}"), 1, "last NID")
        self.assertEqual({path.name for path in self.runtime.glob("*@*")}, {NID})
        self.assert_failed(self.ctl(f"ping {OWN} {self.port}"), 1, "nothing listens")

    def test_peers_and_routes_are_added_shown_and_deleted(self) -> None:
        self.serve(f"--nid {OWN} {self.port}")
        self.do(f"peer add --prim_nid {PEER[0]} --nid {PEER[1]} --nid {PEER[2]}")
        self.do(f"peer del --prim_nid {PEER[0]} --nid {PEER[1]}")
        self.assertEqual(yaml.safe_load(self.ctl(f"peer show --nid {PEER[2]}").stdout), {"peer": [{
            "primary nid": PEER[0], "Multi-Rail": True, "configured": True, "state": "not connected",
            "peer ni": [{"nid": nid, "state": "not connected"} for nid in PEER[::2]]}]})
        self.do(f"peer del --prim_nid {PEER[0]}")
        self.assertEqual(self.show("peer"), [])
        self.do(f"route add --net o2ib --gateway {GATEWAY} --priority 3")
        self.do(f"route add --net tcp4 --gateway {GATEWAY}")
        self.assert_failed(self.ctl(f"route add --net tcp4 --gateway {GATEWAY}"), 1, "already")
        self.do("route del --net tcp4")
        self.wait_until(lambda: self.show("route show") == [
            {"net": "o2ib", "gateway": GATEWAY, "priority": 3, "state": "down"}], "it is down")

    def test_fault_rules_hit_until_they_are_deleted(self) -> None:
        self.serve()
        self.assertEqual(self.ctl(f"fault add drop --message get --dest {NID}").stdout,
                         "fault:\n- id: 1\n")
        self.assert_failed(self.ctl(f"ping {NID} --timeout 60"), 1, "cannot ping")
        self.assert_succeeded(self.ctl("fault add delay --latency 1ms --portal 0 --rate 1 --count 9"))
        self.do("fault del 1")
        self.assert_succeeded(self.ctl(f"ping {NID}"))
        self.assertEqual(self.show("fault show"), [{
            "id": 2, "action": "delay", "rate": 1, "portal": 0, "count": 9, "latency_ms": 1,
            "matched": 1, "hit": 1}])
        self.assert_failed(self.ctl("fault del 1"), 1, "no fault rule 1")
        self.do("fault del all")
        self.do(f"fault reset {NID}")
        self.assert_failed(self.ctl("fault reset 8@shm"), 1, "not a NID of this engine")

    def test_an_export_imports_unchanged_and_starts_a_node(self) -> None:
        first = self.serve(f"--nid {OWN} --nid {NID} --credits 16 --route o2ib={GATEWAY}:2 {self.port}")
        self.do(f"peer add --prim_nid {PEER[0]} --nid {PEER[1]}")
        exported = self.assert_succeeded(self.ctl("export"))
        (self.folder / "node.yaml").write_text(exported)
        (self.folder / "full.json").write_text(self.assert_succeeded(self.ctl("export -v --json")))
        self.do("import node.yaml")
        self.assertEqual(self.show("import full.json"), {"notes": []})
        self.do("net add --nid 8@shm")
        self.do("import --del node.yaml")
        self.assertEqual((self.nids(), self.show("route")), (["8@shm", "0@lo"], []))
        self.assert_succeeded(self.finish(self.start("weftctl import -"), exported.encode()))
        self.do("net del --nid 8@shm")
        self.assertEqual(self.ctl("export").stdout, exported)
        self.end(first)
        self.serve("--config node.yaml")
        self.assertEqual(self.ctl("export").stdout, exported)
        self.assert_succeeded(self.execute("weftd --check --config full.json"))

    def test_an_export_is_the_whole_node_and_works_from_another_folder(self) -> None:
        (self.folder / "disk").write_bytes(bytes(4096))
        (self.folder / "link").symlink_to("disk")
        first = self.serve(f"--no-huge -l{CORES[-1]} --trace-dir=traces -- --nid {OWN} {self.port} "
                           "--selftest --selftest-timeout 7 --export null=ram:1m,allow=any,insecure "
                           f"--export 007:\u00e9#=link,ro,allow={PEER[0]},allow=8@shm")
        exported = self.assert_succeeded(self.ctl("export"))
        as_json = self.assert_succeeded(self.ctl("export -v --json"))
        self.assert_has(json.loads(as_json), eal=["--no-huge", f"--trace-dir={self.folder}/traces"],
                        cpt={"cores": CORES[-1]}, selftest={"enable": True, "timeout": "7s"}, export=[
            {"name": "null", "ram": "1m", "insecure": True, "allow": ["any"]},
            {"name": "007:\u00e9#", "path": f"{self.folder}/link", "read_only": True,
             "allow": [PEER[0], "8@shm"]}])
        self.end(first)
        self.folder /= "elsewhere"
        self.folder.mkdir()
        for text in as_json, exported:
            (self.folder / "node.yaml").write_text(text)
            again = self.serve("--config node.yaml")
            self.wait_until(lambda: os.sched_getaffinity(again.pid) == {CORES[-1]}, "it is pinned")
            self.assertEqual(self.ctl("export -v --json").stdout, as_json)
            self.do("import node.yaml")
            self.end(again)
        # Cores on the command line leave the file's other EAL arguments in force.
        self.serve(f"--lcores 0@{CORES[0]} -- --config node.yaml")
        self.assertEqual(yaml.safe_load(self.ctl("export").stdout)["eal"],
                         [*json.loads(as_json)["eal"], "--lcores", f"0@{CORES[0]}"])

    def test_unpinned_workers_are_exported_as_such(self) -> None:
        (self.folder / "node.yaml").write_text("cpt: {workers: 2}")
        self.serve("--config node.yaml")
        exported = yaml.safe_load(self.ctl("export").stdout)
        self.assertEqual((exported["cpt"], "eal" in exported), ({"workers": 2}, False))

    def test_what_a_file_cannot_hold_fails_the_export(self) -> None:
        self.serve("--export \udcff=ram:1m")
        self.assert_failed(self.ctl("export"), 1, "not UTF-8")

    def test_an_import_names_all_that_it_cannot_apply(self) -> None:
        self.serve(f"--nid {NID} --any-user --no-discovery --wait sleep --selftest "
                   "--export same=ram:1m --export other=ram:1m")
        (self.folder / "node.yaml").write_text(yaml.safe_dump({
            "shm": {"any_user": False}, "global": {"discovery": True, "max_ops": 16384},
            "cpt": {"wait": "adaptive", "cores": 0}, "selftest": {"enable": False},
            "rdma": {"checksum": False}, "eal": ["--no-huge"],
            "export": [{"name": "same", "ram": "1024k"}, {"name": "new", "ram": "1m"},
                       {"name": "other", "ram": "1m", "allow": "8@shm"}]}))
        for options, expected in (
                ("", {"shm.any_user", "global.discovery", "cpt.wait", "cpt.cores", "selftest.enable",
                      "eal", "export new", "export other"}),
                ("--del", {"export same", "export other"})):
            notes = self.show(f"import {options} node.yaml")["notes"]
            self.assertEqual({note.partition(" is ")[0] for note in notes}, expected)

    def test_what_a_failed_export_leaves_is_no_node(self) -> None:
        for options in "", "--json":
            (self.folder / "node.yaml").write_text(self.ctl(f"export {options}").stdout)
            self.assert_failed(self.execute("weftd --config node.yaml --check"), 2, "node.yaml:")

    def test_an_import_is_whole_or_nothing_and_notes_what_it_leaves(self) -> None:
        self.serve(f"--nid {NID} {self.port}")
        before = self.ctl("export").stdout
        file = self.folder / "lnet.conf"
        for wrong, cause in ((FROM_LUSTRE.replace("priority", "priorty"), r"lnet.conf:\d+.*priorty"),
                             (FROM_LUSTRE.replace("route:", "    - net type: tcp4\n      local NI(s):\n"
                                                  "        - nid: 192.0.2.77@tcp4\nroute:"), "192.0.2.77")):
            file.write_text(wrong)
            self.assert_failed(self.ctl("import lnet.conf"), 1, cause)
        self.assertEqual(self.ctl("export").stdout, before)
        file.write_text("\ufeff" + FROM_LUSTRE, newline="\r\n")
        imported = self.ctl("import lnet.conf")
        self.assertEqual(self.assert_succeeded(imported), "")
        self.assertRegex(imported.stderr, r"(?s)numa_range.*peer_timeout .*only at the start")
        self.assertEqual(self.nids(), [NID, "127.0.0.1@tcp3", "0@lo"])
        self.assertEqual([route["net"] for route in self.show("route show")], ["o2ib7"])

    def test_a_list_of_peers_that_all_nodes_share_is_imported(self) -> None:
        self.serve(f"--nid {OWN} {self.port}")
        (self.folder / "peers.yaml").write_text(yaml.safe_dump({"peer": [
            {"primary nid": PEER[1], "peer ni": [{"nid": OWN}]}, {"primary nid": PEER[0]}]}))
        self.do("import peers.yaml")
        self.assertEqual([peer["primary nid"] for peer in self.show("peer")], [PEER[0]])

    def test_an_engine_is_chosen_among_several_and_a_dead_one_is_forgotten(self) -> None:
        self.assert_failed(self.ctl("stats show"), 1, "no engine with a control socket")
        killed = self.serve(f"--nid {OWN} {self.port}")
        first = self.serve()
        self.assert_failed(self.ctl("net show"), 1, "2 engines run")
        killed.kill()
        killed.wait()
        self.assertEqual(self.nids(), [NID, "0@lo"])
        second = self.serve("--nid 8@shm")
        self.assertEqual(list(self.runtime.glob(f"{killed.pid}.*")), [])
        engines = self.show("engines")
        self.assertEqual({(engine["pid"], engine["program"], *engine["nids"]) for engine in engines},
                         {(first.pid, "weftd", NID), (second.pid, "weftd", "8@shm")})
        self.assertEqual(self.nids(f"--engine {second.pid}.0.control")[0], "8@shm")
        failed = self.ctl("ops --engine 9@shm --json")
        self.assert_failed(failed, 1, "answers to '9@shm'")
        self.assertEqual(list(json.loads(failed.stdout)), ["error"])

    def test_wrong_usage_is_explained(self) -> None:
        for arguments, cause in {
            "net list": "show, add or del",
            "net add": "needs an address",
            "net add --if lo": "goes with --net",
            "net add --net lo --if lo": "for tcp and o2ib",
            "net del --net tcp --nid 1@shm": "not on --net",
            "net show --net ib": "no network",
            "net show --port 1": "--port is not for net show",
            "peer add --nid 1@shm,": "not a NID",
            "route add --net tcp": "needs a network and a router",
            "route del --net tcp --net tcp1": "given twice",
            "stats show --prometheus --json": "two formats",
            "fault add delay": "needs --latency",
            "fault add drop --portal 64": "0 to 63",
            "fault del": "ID is missing",
            "ops now": "unexpected 'now'",
            "--no-huge -- ops": "starts no EAL",
        }.items():
            with self.subTest(arguments):
                self.assert_failed(self.ctl(arguments), 2, cause)

    def test_bad_callers_are_refused_and_hold_up_no_other(self) -> None:
        self.serve()

        def call() -> socket.socket:
            caller = self.enterContext(socket.socket(socket.AF_UNIX))
            caller.settimeout(WAIT_LIMIT_S)
            caller.connect(str(self.control_socket()))
            return caller

        call().sendall(b'{"ask": ')
        endless = call()
        endless.sendall(b" " * (MAX_REQUEST_BYTES + 1))
        self.assertIn("longer than 2 MiB", json.loads(endless.recv(4096))["error"])
        garbled = call()
        garbled.sendall('{"ask": "x'.encode() + "\u00e9".encode() * 40 + b'"}')
        garbled.shutdown(socket.SHUT_WR)
        self.assertIn("does not know", json.loads(garbled.recv(4096))["error"])
        with call() as hasty:
            hasty.sendall(b'{"ask": "ops"}')
        self.assertEqual(self.show("ops")["count"], 0)

    def test_the_socket_is_its_owners_alone(self) -> None:
        self.launcher = ["sh", "-c", 'umask 0; exec "$@"', "-"]
        self.serve(f"--nid {NID} --any-user")
        path = self.control_socket()
        self.assertEqual(stat.S_IMODE(path.stat().st_mode), 0o600)
        if os.geteuid() != 0 or not shutil.which("setpriv"):
            self.skipTest("being another user takes root and setpriv; the socket's mode is right")
        ask = ("import socket, sys; caller = socket.socket(socket.AF_UNIX); "
               "caller.connect(sys.argv[1]); print(caller.recv(4096).decode())")
        other_user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups",
                      sys.executable, "-c", ask, str(path)]
        self.folder.chmod(0o755)
        self.runtime.chmod(0o755)
        for mode, refusal in ((0o600, "Permission denied"), (0o666, "another user's")):
            path.chmod(mode)
            finished = subprocess.run(other_user, capture_output=True, text=True, check=False,
                                      timeout=WAIT_LIMIT_S)
            self.assertIn(refusal, finished.stdout + finished.stderr)


if __name__ == "__main__":
    main(at_once=2)
