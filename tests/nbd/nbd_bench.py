"""Measure fio through weft-nbd, shared memory and a RAM target, beside fio straight to nbdkit.

Both are filled first, and take turns in short runs. All processes share two cores, unpinned.
The exit status is 1 if a run fails; a missed target is only reported.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "bench"))

from bench import add_run_options, digits, run_benchmark, with_spread
from contenders import RUN_TIMEOUT_S, RunFailed, last_line

SIZE = 256 << 20
RAMP_MS = 200
LONGEST_RUN_S = 60
UNITS = {"rate": "IOPS", "bandwidth": "B/s", "p99": "ns", "cpu": "ns"}
PACKAGES = {"fio": "fio", "nbdkit": "nbdkit", "nbdcopy": "libnbd-bin"}
# On SIGTERM it finishes the copy that is under way: nbdkit 1.32 can die with a killed client.
BULK_COPY = 'trap exit TERM; while nbdcopy --no-extents --connections=1 "$0" null:; do :; done'


@dataclass(frozen=True)
class Test:
    title: str
    job: str
    figure: str  # a key of UNITS
    target: float | None
    beside_copy: bool = False

    def is_time(self) -> bool:
        return UNITS[self.figure] == "ns"

    def is_met(self, ratio: float) -> bool | None:
        if self.target is None:
            return None
        return ratio <= self.target if self.is_time() else ratio >= self.target


@dataclass(frozen=True)
class Server:
    uri: str
    pids: list[int]

    def cpu_ns(self) -> float:
        """The user and system time of all its processes so far."""
        fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in self.pids]
        return sum(int(stat[11]) + int(stat[12]) for stat in fields) * 1e9 / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Outcome:
    name: str
    test: Test
    runs: dict[str, list[float]]
    ratio: float  # of the medians
    met: bool | None


TESTS = {
    "deep": Test("4 KiB reads, depth 32", "--rw=randread --bs=4k --iodepth=32", "rate", 1.5),
    "single": Test("4 KiB reads, depth 1", "--rw=randread --bs=4k --iodepth=1", "rate", 0.8),
    "bulk": Test("1 MiB reads, depth 4", "--rw=read --bs=1m --iodepth=4", "bandwidth", 0.9),
    "tail": Test("4 KiB p99 beside a copy", "--rw=randread --bs=4k --iodepth=1", "p99", 1.5, True),
    "cpu": Test("4 KiB read, servers' CPU", "--rw=randread --bs=4k --iodepth=32", "cpu", 0.75),
    "write": Test("4 KiB writes, depth 32", "--rw=randwrite --bs=4k --iodepth=32", "rate", None),
    "bulkwrite": Test("1 MiB writes, depth 4", "--rw=write --bs=1m --iodepth=4", "bandwidth", None),
}


def output_of(command: Sequence[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True,
                              timeout=RUN_TIMEOUT_S + LONGEST_RUN_S, check=False)
    except subprocess.TimeoutExpired as error:
        raise RunFailed(str(error)) from error
    if done.returncode != 0:
        raise RunFailed(f"'{' '.join(command)}' failed: {last_line(done.stderr or done.stdout)}")
    return done.stdout


@contextmanager
def running(*command: object) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen([str(word) for word in command], text=True, stdout=subprocess.PIPE,
                          stderr=subprocess.DEVNULL) as process:
        try:
            yield process
            if process.poll() is not None:
                raise RunFailed(f"{command[0]} ended early; run it by hand to see why")
        finally:
            process.terminate()


def start_servers(stack: ExitStack, arguments: argparse.Namespace, folder: Path) -> dict[str, Server]:
    pids: dict[str, list[int]] = {"weft": []}
    apps, wait = arguments.build / "apps", ("--wait", arguments.wait)
    for command in ((apps / "weftd", "--nid", "1@shm", "--export", f"disk=ram:{SIZE}", *wait),
                    (apps / "weft-nbd", "--target", "1@shm", "--export", "disk",
                     "--listen", f"unix:{folder}/weft", *wait)):
        server = stack.enter_context(running(*command))
        if server.stdout is None or not server.stdout.readline():
            raise RunFailed(f"{command[0]} did not start; run it by hand to see why")
        pids["weft"].append(server.pid)
    nbdkit = stack.enter_context(running("nbdkit", "--foreground", "--unix", folder / "nbdkit",
                                         "--pidfile", folder / "ready", "memory", SIZE))
    while not (folder / "ready").exists():
        if nbdkit.poll() is not None:
            raise RunFailed("nbdkit did not start; run 'nbdkit -f memory 1M' to see why")
        time.sleep(0.005)
    pids["nbdkit"] = [nbdkit.pid]
    return {who: Server(f"nbd+unix:///?socket={folder / who}", pids[who]) for who in pids}


def fio(server: Server, job: str) -> dict[str, float]:
    """Run one job, and return its figures. The CPU time is right only for a job without a ramp."""
    cpu_ns = server.cpu_ns()
    output = output_of(["fio", "--name=job", "--ioengine=nbd", f"--uri={server.uri}", f"--size={SIZE}",
                        "--output-format=json", "--lat_percentiles=1", *job.split()])
    (report,) = json.loads(output[output.index("{"):])["jobs"]
    side = report["write" if "write" in job else "read"]
    if report["error"] != 0 or side["total_ios"] == 0:
        raise RunFailed(f"fio {job} moved nothing, or met error {report['error']}; run it by hand")
    return {"rate": side["iops"], "bandwidth": side["bw_bytes"],
            "p99": side["lat_ns"]["percentile"]["99.000000"],
            "cpu": (server.cpu_ns() - cpu_ns) / side["total_ios"]}


def run_once(test: Test, server: Server, seconds: float) -> float:
    ramp_ms = 0 if test.figure == "cpu" else RAMP_MS
    job = f"{test.job} --time_based --ramp_time={ramp_ms}ms --runtime={round(1000 * seconds)}ms"
    with running("sh", "-c", BULK_COPY, server.uri) if test.beside_copy else nullcontext():
        return fio(server, job)[test.figure]


def measure(name: str, servers: dict[str, Server], arguments: argparse.Namespace) -> Outcome:
    test = TESTS[name]
    runs: dict[str, list[float]] = {who: [] for who in servers}
    for turn in range(arguments.runs):
        for who in list(servers)[::(-1) ** turn]:
            runs[who].append(run_once(test, servers[who], arguments.seconds))
    ratio = median(runs["weft"]) / median(runs["nbdkit"])
    return Outcome(name, test, runs, ratio, test.is_met(ratio))


def print_columns(*cells: str) -> None:
    widths = (24, 25, 25, 22, 9, 0)
    print(" ".join(cell.ljust(width) for cell, width in zip(cells, widths)).rstrip(), flush=True)


def print_outcome(outcome: Outcome) -> None:
    test, runs = outcome.test, outcome.runs
    rounds = [ours / theirs for ours, theirs in zip(runs["weft"], runs["nbdkit"])]
    print_columns(test.title, *(with_spread(values, UNITS[test.figure]) for values in runs.values()),
                  f"{outcome.ratio:.2f} x ({min(rounds):.2f}-{max(rounds):.2f})",
                  f"{'<=' if test.is_time() else '>='} {digits(test.target)} x" if test.target else "",
                  {True: "met", False: "MISSED", None: ""}[outcome.met])


def run_tests(arguments: argparse.Namespace, folder: str) -> None:
    for tool, package in PACKAGES.items():
        if shutil.which(tool) is None:
            raise RunFailed(f"cannot find {tool}; install {package}")
    if not (arguments.build / "apps/weft-nbd").exists():
        raise RunFailed(f"{arguments.build} has no weft-nbd; run ./dev build, or correct --build")
    os.sched_setaffinity(0, arguments.cores)
    os.environ["WEFT_RUNTIME_DIR"] = f"{folder}/run"
    outcomes = []
    with ExitStack() as stack:
        servers = start_servers(stack, arguments, Path(folder))
        for server in servers.values():
            fio(server, "--rw=write --bs=1m --iodepth=4 --refill_buffers")
        if not arguments.json:
            print_columns("median (least-most)", "weft", "nbdkit", "ratio (of each round)",
                          "target")
        for name in arguments.tests or TESTS:
            outcomes.append(measure(name, servers, arguments))
            if not arguments.json:
                print_outcome(outcomes[-1])
    setting = {"nbdkit": output_of(["nbdkit", "--version"]).split()[1],
               "fio": output_of(["fio", "--version"]).strip().removeprefix("fio-"),
               "cores": arguments.cores, "wait": arguments.wait, "runs": arguments.runs,
               "seconds": arguments.seconds}
    if arguments.json:
        print(json.dumps({"setting": setting, "results": [asdict(o) for o in outcomes]}, indent=2))
        return
    verdicts = [outcome.met for outcome in outcomes if outcome.met is not None]
    print(f"\n{sum(verdicts)} of {len(verdicts)} targets met;",
          ", ".join(f"{key} {value}" for key, value in setting.items()))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench nbd", description=__doc__)
    parser.add_argument("tests", nargs="*", metavar="TEST",
                        help=f"any of {', '.join(TESTS)} (default: all)")
    parser.add_argument("--cores", type=int, nargs=2, metavar="CORE",
                        default=sorted(os.sched_getaffinity(0))[:2],
                        help="for all processes together (default: the first two)")
    parser.add_argument("--wait", choices=("spin", "adaptive", "sleep"), default="adaptive",
                        help="the mode of gateway and target (default: adaptive)")
    parser.add_argument("--json", action="store_true", help="print every run, for programs")
    add_run_options(parser, runs=5, seconds=1.0)
    arguments = parser.parse_args()
    for name in arguments.tests:
        if name not in TESTS:
            parser.error(f"no test is called {name!r}; use {', '.join(TESTS)}")
    if arguments.runs < 1 or not 0.1 <= arguments.seconds <= LONGEST_RUN_S:
        parser.error(f"--runs must be at least 1, and --seconds from 0.1 to {LONGEST_RUN_S}")
    if len(set(arguments.cores) & os.sched_getaffinity(0)) != 2:
        parser.error("--cores must be two different cores that this process may use")
    return arguments


if __name__ == "__main__":
    sys.exit(run_benchmark(run_tests, parse_arguments()))
