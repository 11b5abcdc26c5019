"""The benchmark runs, and reads and judges its figures correctly. No test depends on a speed."""

import json
import sys
from pathlib import Path
from statistics import median
from typing import Any
from unittest import skipIf
from xml.etree import ElementTree

from harness import BUILD, CORES, Case, Finished, main

BENCH = Path(__file__).parents[1] / "bench/bench.py"

# A mock ucx_perftest: the server only listens, and the client prints the row in MOCK_ROW.
MOCK_UCX = f"""#!{sys.executable}
import os, socket, sys
assert os.environ["UCX_TLS"] == os.environ.get("MOCK_TLS", "sm")
if sys.argv[1] == "-p":
    socket.create_server(("127.0.0.1", int(sys.argv[2]))).accept()
else:
    print("iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr")
    print(os.environ["MOCK_ROW"])
"""


@skipIf(len(CORES) < 2, "needs two cores")
class Benchmark(Case):
    def setUp(self) -> None:
        super().setUp()
        mock = self.folder / "ucx_perftest"
        mock.write_text(MOCK_UCX)
        mock.chmod(0o755)
        self.environment["UCX_PERFTEST"] = str(mock)

    def bench(self, arguments: str, ucx_row: str) -> Finished:
        self.environment["MOCK_ROW"] = ucx_row
        return self.execute([sys.executable, "-B", str(BENCH), "--build", str(BUILD),
                             "--wait", "adaptive", "--seconds", "0.01", *arguments.split()])

    def results(self, arguments: str, ucx_row: str) -> Any:
        finished = self.bench(f"--json {arguments}", ucx_row)
        return json.loads(self.assert_succeeded(finished))["results"]

    def test_every_target_is_shown_and_a_slow_rival_is_beaten(self) -> None:
        text = self.assert_succeeded(self.bench("--runs 1", "9,9e9,0,9e9,0,0,0,0.0001"))
        self.assertRegex(text, r"\n\d+ of 8 targets met")
        beside_ucx = [line for line in text.splitlines() if "x ucx" in line]
        self.assertEqual([line.split()[-1] for line in beside_ucx if "= " in line], ["met"] * 5)
        self.assertEqual(sum("messages a second" in line for line in beside_ucx), 3)

    def test_tcp_has_three_targets_of_its_own(self) -> None:
        self.environment["MOCK_TLS"] = "tcp"
        results = self.results("tcp --runs 1", "9,9e9,0,9e9,0,0,0,0.0001")
        self.assertEqual([(result["goal"]["target"], result["met"]) for result in results],
                         [(0.85, True), (None, None), (10, True), (2, True)])
        self.assertTrue(all(result["medians"]["bare"] > 0 for result in results))

    def test_a_fast_rival_is_not_beaten(self) -> None:
        results = self.results("lat4k bw64k --runs 3", "9,0.001,0,0.002,0,0,0,1e12")
        self.assertEqual([(result["medians"]["ucx"], result["met"]) for result in results],
                         [(1, False), (2, None), (65536e12, False)])
        for result in results:
            self.assertEqual(len(result["runs"]["weft"]), 3)
            self.assertEqual(result["value"],
                             median(result["runs"]["weft"]) / result["medians"]["ucx"])

    def test_a_result_that_cannot_be_read_is_a_failure(self) -> None:
        finished = self.bench("lat4k --runs 1", "nonsense")
        self.assertEqual(finished.returncode, 1)
        self.assertRegex(finished.stderr, r"\Abench: cannot read .*'nonsense'; .*\n\Z")


# A mock of the sweep's program for UCX: latency takes a second, and a stream a thousandth of a nanosecond.
MOCK_SWEEP = f"""#!{sys.executable}
import json, sys
for size in sys.argv[8:]:
    for test, ns in ("latency", 1e9), ("stream", 1e-3):
        print(json.dumps(dict(test=test, size=int(size), ns=ns, version="9.9")))
"""


@skipIf(len(CORES) < 2, "needs two cores")
class Sweep(Case):
    def setUp(self) -> None:
        super().setUp()
        programs = self.folder / "tests/bench/sweep"
        programs.mkdir(parents=True)
        for name in "bare", "sweep/sweep-weft", "sweep/sweep-bare":
            (programs.parent / name).symlink_to(BUILD.resolve() / "tests/bench" / name)
        (programs / "sweep-ucx").write_text(MOCK_SWEEP)
        (programs / "sweep-ucx").chmod(0o755)

    def sweep(self, arguments: str) -> str:
        return self.assert_succeeded(self.execute(
            [sys.executable, "-B", str(BENCH.with_name("sweep.py")), "--build", str(self.folder),
             "--runs", "1", "--seconds", "0.001", *arguments.split()]))

    def test_each_size_and_memory_is_judged_on_tcp(self) -> None:
        results = json.loads(self.sweep("tcp --json --sizes 1 20000"))["results"]
        self.assertEqual([(cell["memory"], cell["test"], cell["size"], cell["met"]) for cell in results],
                         [(memory, test, size, test == "latency") for memory in ("own", "plain")
                          for test in ("latency", "stream") for size in (1, 20000)])
        for cell in results:
            self.assertEqual(cell["ratio"], cell["runs"]["weft"][0] / cell["runs"]["ucx"][0])

    def test_every_byte_arrives_when_sizes_portals_or_peers_take_turns(self) -> None:
        for network in "shm", "tcp":
            for vary in "sizes", "portals", "peers":
                self.assertIn(f"4 of 8 targets met; network {network}, vary {vary}",
                              self.sweep(f"{network} --vary {vary} --sizes 100 70000"))

    def test_the_table_marks_each_miss_and_the_plot_has_each_curve(self) -> None:
        text = self.sweep(f"--sizes 8 1536 --plot {self.folder}/plot.svg")
        self.assertIn("4 of 8 targets met; network shm", text)
        self.assertEqual([line.count("*") for line in text.splitlines() if "1.5 KiB" in line], [0, 2])
        curves = ElementTree.parse(self.folder / "plot.svg").findall("{*}polyline")
        self.assertEqual([len(curve.attrib["points"].split()) for curve in curves], [2] * 10)


if __name__ == "__main__":
    main()
