"""What weft-perf reports, in each format."""

import csv
import json
import signal
import time
from xml.etree import ElementTree

from harness import NID, Case, diagnostics, main

SWEEP = [1 << power for power in range(23)]
SVG = "{http://www.w3.org/2000/svg}"


class Results(Case):
    def test_each_test_and_operation_adds_up(self) -> None:
        self.serve(f"--nid {NID} --wait sleep")
        version = self.greeting.split()[1]
        for test in "lat", "rate", "bw":
            for op in "put", "get", "call", "fetch":
                result = self.measure(f"{test} {NID} --op {op} --size 4k --iters 300")
                expected = {"test": test, "op": op, "size": 4096, "iters": 300, "errors": 0,
                            "bytes": 300 * 4096, "verified": False, "transport": "shm",
                            "wait": "adaptive", "server_wait": "sleep", "version": version}
                self.assertEqual({key: result[key] for key in expected}, expected)
                self.assertAlmostEqual(result["msgs_per_s"] * result["seconds"], 300, places=3)
                self.assertAlmostEqual(result["bytes_per_s"] / result["msgs_per_s"], 4096, places=3)
                self.assertGreaterEqual(result["page_size"], 4096)
                self.assertEqual("half_rtt_ns" in result, test == "lat")

    def test_calls_take_any_size_and_fragments_and_refuse_what_they_cannot_do(self) -> None:
        self.serve()
        for op in "call", "fetch":
            for options in "--size 0", "--size 3m --depth 2", "--size 9k --fragments 5":
                self.assert_has(self.measure(f"bw {NID} --op {op} --iters 4 {options}"), iters=4, errors=0)
        self.assert_failed(self.execute(f"weft-perf bw {NID} --op call --verify"), 2, "--verify works only")
        self.assert_failed(self.execute(f"weft-perf bw {NID} --op call --depth 257"), 2, "at most 256 calls")

    def test_the_record_repeats_the_settings(self) -> None:
        self.serve()
        result = self.measure(f"bw {NID} --iters 5 --depth 3 --fragments 7 --memory plain "
                              "--rewrite")
        self.assert_has(result, depth=3, fragments=7, memory="plain", rewrite=True, selftest=False,
                        target=NID, maybe_delivered=0)
        self.assertEqual({"half_rtt_ns", "offered_per_s", "response_ns"} & set(result), set())

    def test_every_format_names_the_pattern(self) -> None:
        self.serve(f"--nid {NID} --selftest")
        for option, pattern in (("", "new"), ("--rewrite", "new"), ("--same-bytes", "same"),
                                ("--verify", "checked"), ("--selftest", "same")):
            with self.subTest(option):
                run = f"lat {NID} --iters 5 {option}"
                self.assert_has(self.measure(run), pattern=pattern, rewrite=pattern == "new")
                text = self.assert_succeeded(self.execute(f"weft-perf {run} --plot plot.svg"))
                self.assertIn(f"({pattern} bytes, depth 1, ", text)
                self.assertIn(f">{pattern} bytes, ", (self.folder / "plot.svg").read_text())
                text = self.assert_succeeded(self.execute(f"weft-perf {run} --csv"))
                self.assertEqual(next(csv.DictReader(text.splitlines()))["pattern"], pattern)

    def test_the_depth_is_lowered_to_limit_memory_and_reported(self) -> None:
        self.serve()
        run = f"bw {NID} --size 100m --iters 3"
        self.assert_has(self.measure(run), depth=2, iters=3)
        self.assert_has(self.measure(f"{run} --same-bytes"), depth=16, iters=3)
        self.assertIn("depth 128 down to 64, ",
                      self.assert_succeeded(self.execute(f"weft-perf rate {NID} --all --iters 1")))

    def test_half_round_trips_account_for_the_run(self) -> None:
        result = self.measure("lat --local shm --duration 200ms")
        half = result["half_rtt_ns"]
        ranks = [half[key] for key in ("min", "p50", "p99", "p999", "max")]
        self.assertEqual(ranks, sorted(ranks))
        self.assertGreater(half["min"], 0)
        self.assertAlmostEqual(2e-9 * half["avg"] * result["iters"] / result["seconds"], 1,
                               delta=0.3)

    def test_text_labels_the_half_round_trip(self) -> None:
        text = self.assert_succeeded(self.execute("weft-perf lat --local shm --iters 100"))
        self.assertRegex(text, r"PUT latency over shm .*adaptive wait, .* pages, weft .*\n"
                               r" +half round trip\n.* p50 .*\n +8 B +100 ")

    def test_a_sweep_is_one_json_value_with_progress_beside_it(self) -> None:
        finished = self.execute("weft-perf bw --local shm --all --iters 3 --json")
        results = json.loads(self.assert_succeeded(finished))
        self.assertEqual([result["size"] for result in results], SWEEP)
        self.assertEqual(diagnostics(finished.stderr)[-1], "weft-perf: measured 4 MiB (23 of 23)")

    def test_eal_logging_stays_out_of_the_json(self) -> None:
        self.assertEqual(self.measure("--log-level 8 -- lat --local shm --iters 5")["iters"], 5)

    def test_a_run_that_cannot_start_is_still_one_json_value(self) -> None:
        finished = self.execute(f"weft-perf lat {NID} --json")
        self.assert_failed(finished, 1, "nothing listens")
        self.assertEqual(json.loads(finished.stdout),
                         {"errors": 1, "error": finished.stderr.partition(": ")[2].strip()})

    def test_csv_has_a_row_for_each_size(self) -> None:
        finished = self.execute("weft-perf lat --local shm --all --iters 3 --csv")
        rows = list(csv.DictReader(self.assert_succeeded(finished).splitlines()))
        self.assertEqual([int(row["size"]) for row in rows], SWEEP)
        for row in rows:
            self.assertNotIn(None, [*row.keys(), *row.values()])
            self.assertLessEqual(float(row["half_rtt_ns_min"]), float(row["half_rtt_ns_max"]))

    def test_the_plot_puts_each_result_where_it_belongs(self) -> None:
        results = self.measure("bw --local shm --all --iters 3 --plot sweep.svg")
        svg = ElementTree.parse(self.folder / "sweep.svg").getroot()
        self.assertEqual(svg.findtext(f"{SVG}title"), "PUT bandwidth over shm")
        heights = [float(point.attrib["cy"]) for point in svg.iter(f"{SVG}circle")]
        rates = [result["bytes_per_s"] for result in results]
        self.assertEqual(len(heights), len(SWEEP))
        self.assertTrue(0 < min(heights) < max(heights) < float(svg.attrib["height"]))
        scale = (max(heights) - min(heights)) / (max(rates) - min(rates))
        for height, rate in zip(heights, rates):
            self.assertAlmostEqual(max(heights) - height, (rate - min(rates)) * scale, delta=0.3)

    def test_a_fixed_rate_is_not_exceeded(self) -> None:
        result = self.measure("rate --local shm --rate 1000 --iters 200")
        self.assertEqual((result["iters"], result["offered_per_s"]), (200, 1000))
        self.assertGreater(result["seconds"], 0.199)

    def test_a_fixed_rate_counts_queueing_delay(self) -> None:
        # All are due at once, so the last one waits for the whole run.
        result = self.measure("lat --local shm --rate 1g --iters 2000")
        self.assertGreater(result["response_ns"]["p99"], result["response_ns"]["p50"])
        self.assertGreater(result["response_ns"]["max"], 0.5e9 * result["seconds"])

    def test_the_clock_stops_at_delivery(self) -> None:
        server = self.serve()
        client = self.start(f"weft-perf rate {NID} --data /dev/stdin --output out --json")
        self.wait_until((self.folder / "out").exists, "the client is in session")
        server.send_signal(signal.SIGSTOP)
        assert client.stdin is not None
        client.stdin.write(b"12345678")
        client.stdin.close()
        client.stdin = None
        time.sleep(1)
        server.send_signal(signal.SIGCONT)
        self.assertGreater(json.loads(self.assert_succeeded(self.finish(client)))["seconds"], 0.1)

    def test_lost_results_are_a_failure(self) -> None:
        self.launcher = ["sh", "-c", 'exec "$@" >/dev/full', "sh"]
        for option in "", "--json", "--csv":
            finished = self.execute(f"weft-perf lat --local shm --iters 5 {option}")
            self.assert_failed(finished, 1, "cannot write the results")


if __name__ == "__main__":
    main()
