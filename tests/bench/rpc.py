"""Compare weft's calls with Mercury's, on shared memory and on loopback TCP.

WEFT_MERCURY_DIR names a folder with Mercury 2.4's hg_perf_server, hg_rate, hg_bw_write and
hg_bw_read. Without it, only weft is measured. Both sides spin, and both send unchanged bytes.
The exit status is 1 if a run fails; a missed target is only reported.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench import add_run_options, run_benchmark, with_spread
from contenders import RUN_TIMEOUT_S, Contenders, RunFailed, last_line

MIB = 1 << 20
PLUGINS = {"shm": ("-c", "na", "-p", "sm"), "tcp": ("-c", "ofi", "-p", "tcp", "-H", "127.0.0.1")}
PROGRAMS = ("hg_perf_server", "hg_rate", "hg_bw_write", "hg_bw_read")


@dataclass(frozen=True)
class Test:
    title: str
    weft: str  # weft-perf's arguments
    mercury: str
    size: int
    depth: int
    unit: str
    usual_ns: dict[str, float]  # for one of Mercury's calls, to turn a duration into a count
    targets: dict[str, float]

    def figure(self, ns: float) -> float:
        return {"ns": ns, "calls/s": 1e9 / ns, "B/s": self.size * 1e9 / ns}[self.unit]


BULK_NS = {"shm": 1e5, "tcp": 3e5}
TESTS = (
    Test("64 B round trip", "rate --op call", "hg_rate", 64, 1, "ns",
         {"shm": 2e3, "tcp": 1e4}, {"shm": 0.6, "tcp": 0.9}),
    Test("64 B, 64 in flight", "rate --op call", "hg_rate", 64, 64, "calls/s",
         {"shm": 1e3, "tcp": 6e3}, {"shm": 3, "tcp": 10}),
    Test("1 MiB to the server", "bw --op call", "hg_bw_write", MIB, 1, "B/s",
         BULK_NS, {"shm": 1.2, "tcp": 1.2}),
    Test("1 MiB to the client", "bw --op fetch", "hg_bw_read", MIB, 1, "B/s",
         BULK_NS, {"shm": 1.2, "tcp": 1.2}),
)


def weft_ns(test: Test, machine: Contenders) -> float:
    name, *options = test.weft.split()
    return 1e9 / machine.weft(name, test.size, *options, "--depth", test.depth, "--same-bytes")["rate"]


def mercury_ns(test: Test, machine: Contenders, folder: Path) -> float:
    loops = max(10, round(1e9 * machine.seconds / test.usual_ns[machine.transport] / test.depth))
    with tempfile.TemporaryDirectory() as scratch:
        address = Path(scratch) / "address"
        common = [*PLUGINS[machine.transport], "--busy", "--hostfile", address]
        with machine.server(["taskset", "-c", machine.cores[1], folder / PROGRAMS[0], *common]) as server:
            deadline = time.monotonic() + RUN_TIMEOUT_S
            while not (address.exists() and address.read_text().endswith("\n")):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RunFailed(f"{PROGRAMS[0]} did not start; run it by hand to see why")
                time.sleep(0.005)
            output = machine.output_of(
                ["taskset", "-c", machine.cores[0], folder / test.mercury, *common, "-l", loops,
                 "-x", test.depth, "-w", 1, "-y", test.size, "-z", test.size])
            # Mercury's clients print a figure even if every call has failed. Only a server that
            # has served them exits in order, which also removes its shared memory.
            try:
                served = server.wait(10) == 0
            except subprocess.TimeoutExpired:
                served = False
    row = re.search(rf"^{test.size} +([\d.]+) +[\d.]+$", output, re.MULTILINE)
    if not row or not served:
        raise RunFailed(f"{test.mercury} gave no result: '{last_line(output)}'; use Mercury 2.4")
    return 1e9 / float(row[1]) * (test.size / MIB if test.unit == "B/s" else 1)


def print_columns(*cells: str) -> None:
    print(" ".join(cell.ljust(width) for cell, width in zip(cells, (26, 28, 28, 8, 9, 0))).rstrip(),
          flush=True)


def compare(test: Test, machine: Contenders, mercury: Path | None, runs: int) -> None:
    figures: dict[str, list[float]] = {"weft": [], "mercury": []}
    for turn in range(runs):
        for who in list(figures)[::(-1) ** turn]:
            if who == "weft":
                figures[who].append(test.figure(weft_ns(test, machine)))
            elif mercury:
                figures[who].append(test.figure(mercury_ns(test, machine, mercury)))
    cells = [f"{machine.transport} {test.title}", with_spread(figures["weft"], test.unit)]
    if mercury:
        ratio = median(figures["weft"]) / median(figures["mercury"])
        target = test.targets[machine.transport]
        is_met = ratio <= target if test.unit == "ns" else ratio >= target
        cells += [with_spread(figures["mercury"], test.unit), f"{ratio:.2f} x",
                  f"{'<=' if test.unit == 'ns' else '>='} {target:g} x", "met" if is_met else "MISSED"]
    print_columns(*cells)


def run(arguments: argparse.Namespace, runtime_dir: str) -> None:
    mercury = Path(os.environ["WEFT_MERCURY_DIR"]) if os.environ.get("WEFT_MERCURY_DIR") else None
    for program in PROGRAMS:
        if mercury and not os.access(mercury / program, os.X_OK):
            raise RunFailed(f"{mercury} has no {program}; correct WEFT_MERCURY_DIR")
    client, server = arguments.cores
    machine = Contenders(arguments.build, "", (client, server), arguments.seconds, "spin",
                         {"WEFT_RUNTIME_DIR": runtime_dir})
    print_columns("median (least-most)", "weft", *(("Mercury", "ratio", "target") if mercury else ()))
    with machine.cores_awake():
        for transport in PLUGINS:
            machine.use(transport)
            for test in TESTS:
                compare(test, machine, mercury, arguments.runs)
    if not mercury:
        print("\nThe comparison is skipped, because WEFT_MERCURY_DIR does not name Mercury's programs.")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench rpc", description=__doc__)
    parser.add_argument("--cores", type=int, nargs=2, metavar="CORE",
                        default=sorted(os.sched_getaffinity(0))[:2],
                        help="the client's and the server's (default: the first two)")
    add_run_options(parser, runs=5, seconds=0.1)
    arguments = parser.parse_args()
    if arguments.runs < 1 or not 0 < arguments.seconds <= 10:
        parser.error("--runs must be at least 1, and --seconds above 0 and at most 10")
    if len(set(arguments.cores) & os.sched_getaffinity(0)) != 2:
        parser.error("--cores must be two different cores that this process may use")
    return arguments


if __name__ == "__main__":
    sys.exit(run_benchmark(run, parse_arguments()))
