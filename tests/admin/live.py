"""weftctl and DPDK's telemetry against engines that are busy, stuck or forgotten."""

import collections
import json
import re
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any

from harness import NID, WAIT_LIMIT_S, Process, main
from operator_case import Operator

A0, A1 = "127.0.0.1@tcp", "127.0.1.1@tcp1"
B0, B1 = "127.0.0.2@tcp", "127.0.1.2@tcp1"


class Live(Operator):
    def start_traffic(self, sender: str, receiver: str) -> tuple[Process, Process]:
        self.receiver, self.arrived = self.embedder("net/traffic", f"{receiver} {self.port}")
        self.sender, self.sent = self.embedder("net/traffic", f"{sender} {self.port}")
        self.await_deliveries()
        return self.sender, self.receiver

    def await_deliveries(self) -> None:
        enough = self.sent.stat().st_size + 1000
        self.wait_until(lambda: self.sent.stat().st_size > enough, "messages are delivered")

    def assert_nothing_lost(self) -> None:
        self.await_deliveries()
        self.end(self.sender)
        self.end(self.receiver)

        def account(path: Path, status: str) -> collections.Counter[str]:
            lines = [line.split() for line in path.read_text().splitlines()[1:]]
            self.assertEqual({line[0] for line in lines}, {status})
            return collections.Counter(line[1] for line in lines)

        self.assertEqual(account(self.sent, "delivered"), account(self.arrived, "received"))

    def rail(self, nid: str) -> Any:
        peers = self.show(f"peer show -v --engine {self.sender.pid}")
        return next((rail for peer in peers for rail in peer["peer ni"] if rail["nid"] == nid), {})

    def await_traffic_on(self, nid: str) -> None:
        self.wait_until(lambda: self.rail(nid).get("statistics", {}).get("bytes_sent", 0) > 1e6,
                        f"{nid} carries traffic")

    def test_nets_come_and_go_at_both_ends_and_nothing_is_lost(self) -> None:
        sender, receiver = self.start_traffic(f"{B0} --nid {A0} --nid {A1} --nid 1@shm", f"--nid {B0}")
        self.do(f"net add --nid {B1} --engine {receiver.pid}")
        self.await_traffic_on(B1)
        self.do(f"net del --net tcp1 --engine {sender.pid}")
        self.do(f"net add --nid 2@shm --engine {B0}")
        self.await_traffic_on("2@shm")
        self.assertEqual([self.rail(nid)["in use"] for nid in (B0, "2@shm")], [False, True])
        self.do(f"net del --nid 2@shm,{B1} --engine {B0}")
        self.assert_nothing_lost()

    def test_routes_come_and_go_and_nothing_is_lost(self) -> None:
        for host in (3, 4):
            self.serve(f"--router --nid 127.0.0.{host}@tcp --nid 127.0.1.{host}@tcp1 {self.port}")
        sender, _ = self.start_traffic(f"{B1} --nid {A0} --route tcp1=127.0.0.3@tcp", f"--nid {B1}")
        self.do(f"route add --net tcp1 --gateway 127.0.0.4@tcp --engine {sender.pid}")
        self.await_traffic_on("127.0.0.4@tcp")
        self.do(f"route del --net tcp1 --gateway 127.0.0.3@tcp --engine {sender.pid}")
        self.assertEqual(self.show(f"route show --engine {A0}"),
                         [{"net": "tcp1", "gateway": "127.0.0.4@tcp", "priority": 0, "state": "up"}])
        self.assert_nothing_lost()

    def test_ops_names_what_a_frozen_peer_holds_up(self) -> None:
        # A long message's bytes could fill the ring before the credits run out.
        sender, receiver = self.start_traffic("2@shm --nid 1@shm --credits 4 --short",
                                              "--nid 2@shm --short")
        (sample,) = self.show("top --interval 50ms --engine 1@shm")
        self.assertEqual(sample["peers"][0]["peer"], "2@shm")
        receiver.send_signal(signal.SIGSTOP)

        def is_stuck() -> bool:
            self.ops = self.show("ops --engine 1@shm")
            return bool(self.ops["pending"][-1]["age_ms"] >= 200)

        self.wait_until(is_stuck, "every operation is old")
        reasons = collections.Counter(op["waits for"] for op in self.ops["pending"])
        self.assertEqual((self.ops["count"], {op["peer"] for op in self.ops["pending"]}),
                         (16, {"2@shm"}))
        self.assertEqual(reasons, {line["waits for"]: line["count"] for line in self.ops["summary"]})
        self.assertEqual(set(reasons), {"answer", "credit"})
        connection = self.rail("2@shm")["connections"][0]
        self.assertEqual(connection["available_tx_credits"], 0)
        self.assertEqual(connection["min_tx_credits"], 0)
        self.assert_failed(self.ctl(f"ops --engine {receiver.pid} --timeout 100ms"), 1,
                           "gave no answer")
        receiver.send_signal(signal.SIGCONT)
        self.assert_nothing_lost()

    def test_ops_names_the_calls_of_a_gateway_without_its_target(self) -> None:
        gateway = self.start(f"weft-nbd --target {NID} --export disk --listen unix:nbd")
        self.wait_until(lambda: (self.folder / "nbd").exists() and any(self.runtime.glob("*.control")),
                        "the gateway runs")
        self.wait_until(lambda: any((op["type"], op["peer"], op["waits for"]) == ("call", NID, "session")
                                    for op in self.show("ops")["pending"]), "a call is pending")
        self.end(gateway)

    def test_a_worker_that_is_not_polled_is_named(self) -> None:
        idler, _ = self.embedder("admin/idler")
        partial = self.ctl("stats show -v --json")
        self.assert_failed(partial, 1, "worker 1 is not being polled")
        workers = json.loads(partial.stdout)["statistics"]["workers"]
        self.assertEqual([worker["polled"] for worker in workers], [True, False])
        self.assert_failed(self.ctl("net add --nid 8@shm"), 1, "worker 1 .* nothing was changed")
        self.assertEqual(self.nids(), ["9@shm", "0@lo"])
        self.assertIn('weft_worker_polled{worker="1"} 0\n',
                      self.assert_succeeded(self.ctl("stats show --prometheus")))
        self.end(idler)

    def test_counters_agree_in_weftctl_and_prometheus_and_busy_time_is_told(self) -> None:
        self.serve()
        self.measure(f"bw {NID} --size 64k --iters 200")
        self.wait_until(lambda: self.show("stats show")["connections"] == 0, "the client has gone")
        stats = self.show("stats show")
        text = self.assert_succeeded(self.ctl("stats show --prometheus"))
        self.assertGreaterEqual(stats["bytes_received"], 200 * 65536)
        self.assertTrue(stats["busy_ns"] > 0 and stats["idle_ns"] > 0)
        self.assertIn(f'weft_bytes_received_total{{worker="0"}} {stats["bytes_received"]}\n', text)
        declared = re.findall(r"^# HELP (\w+) .+\n# TYPE \1 (?:counter|gauge)$", text, re.M)
        self.assertEqual(len(declared), len(set(declared)))
        for line in text.splitlines():
            sample = re.fullmatch(r'(\w+)(\{\w+="[^"\\]+"\})? -?[\d.]+', line)
            self.assertTrue(line.startswith("# ") or (sample and sample[1] in declared), line)
        self.assertRegex(self.assert_succeeded(self.ctl("top --count 2 --interval 10ms")),
                         r"(?s)^(WORKER +BUSY .*\n0 +\d+% .*PEER .*){2}$")

    def test_the_stock_telemetry_script_lists_and_reads_the_counters(self) -> None:
        script = shutil.which("dpdk-telemetry.py")
        if script is None:
            self.skipTest("dpdk-telemetry.py is missing; install dpdk-dev")
        self.environment["RUNTIME_DIRECTORY"] = str(self.folder)
        self.serve(f"--telemetry -- --nid {NID}")
        self.do(f"peer add --prim_nid {B0}")
        self.assert_succeeded(self.ctl(f"ping {NID}"))
        self.wait_until(lambda: self.show("stats show")["connections"] == 0, "the ping is over")
        commands = ["/", "/weft/engines", "/weft/stats", "/weft/worker,0,0", "/weft/peers",
                    f"/weft/peer,{B0}", "/weft/nis,0", "/weft/worker,1", "/weft/worker",
                    "/weft/stats,x", "/weft/stats,1", "/weft/peer,nobody", f"/weft/peer,{B0[:-1]}"]
        output = subprocess.run([script], input="\n".join(commands), env=self.environment, text=True,
                                capture_output=True, check=True, timeout=WAIT_LIMIT_S).stdout
        listed, engines, sums, worker, peers, peer, nis, *wrong = (
            json.loads(line[line.index("{"):]).popitem()[1] for line in output.splitlines())
        stats = self.show("stats show")
        self.assertLessEqual({command.partition(",")[0] for command in commands}, set(listed))
        self.assertEqual((engines, set(sums), wrong), ([0], {*stats, "workers"}, [None] * 6))
        self.assertEqual((sums["workers"], nis), (1, [f"{NID} up", "0@lo up"]))
        self.assertGreater(stats["bytes_sent"], 0)
        self.assertEqual((sums["bytes_sent"], worker["bytes_sent"]), (stats["bytes_sent"],) * 2)
        self.assertEqual((B0 in peers, peer["messages_sent"]), (True, 0))


if __name__ == "__main__":
    main(at_once=3)
