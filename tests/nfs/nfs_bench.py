"""Measure fio on Linux's NFS client through weft-nfs, beside the same client on RDMA to knfsd.

It runs in the Soft-RoCE guest, where client, gateway and server share two cores. The mounts take
turns in short runs. The exit status is 1 if a run fails; a missed target is only reported.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "bench"))

from bench import add_run_options, run_benchmark, with_spread
from contenders import RunFailed
from nfs_guest import (EXPORT, GATEWAY_PORTS, SERVER, gateway_arguments, mounted, run,
                       start_server)

SIZE = 32 << 20
RAMP_MS = 300
TARGET = 0.7
TESTS = ("read", "write")
HOSTS = {"rdma": "192.0.2.2", "tcp": "192.0.2.3"}  # by what the client speaks
DIRECT = "direct"


@dataclass(frozen=True)
class Outcome:
    name: str
    client: str
    runs: dict[str, list[float]]
    ratio: float  # of the medians
    met: bool


@contextmanager
def gateway(proto: str, arguments: argparse.Namespace) -> Iterator[None]:
    with subprocess.Popen([arguments.build / "apps/weft-nfs", "--wait", arguments.wait,
                           "--hugepages", "never", *gateway_arguments(proto, HOSTS[proto]).split()],
                          stdout=subprocess.PIPE) as process:
        try:
            if process.stdout is None or not process.stdout.readline():
                raise RunFailed("weft-nfs did not start; its message is above")
            yield
        finally:
            process.terminate()


def mount_all(stack: ExitStack, arguments: argparse.Namespace) -> dict[str, Path]:
    """Version 3 keeps the mounts apart: those of version 4 would share one connection."""
    folders = {DIRECT: stack.enter_context(mounted("3", "rdma", SERVER, 20049))}
    for proto, host in HOSTS.items():
        stack.enter_context(gateway(proto, arguments))
        folders[proto] = stack.enter_context(mounted("3", proto, host, GATEWAY_PORTS[proto]))
    if Path("/proc/mounts").read_text().count("rsize=1048576,wsize=1048576") != len(folders):
        raise RunFailed("a mount does not move 1 MiB in one call; see /proc/mounts")
    return folders


def fio(folder: Path, test: str, arguments: argparse.Namespace) -> float:
    output = run("fio", "--name=job", "--thread", f"--filename={folder}/file", f"--size={SIZE}",
                 f"--rw={test}", "--bs=1m", "--direct=1", "--ioengine=libaio", "--disk_util=0",
                 f"--iodepth={arguments.depth}", "--clocksource=clock_gettime", "--time_based",
                 f"--ramp_time={RAMP_MS}ms", f"--runtime={round(1000 * arguments.seconds)}ms",
                 "--output-format=json")
    (report,) = json.loads(output[output.index("{"):])["jobs"]
    if report["error"] != 0 or report[test]["total_ios"] == 0:
        raise RunFailed(f"fio moved nothing, or met error {report['error']}; run it by hand")
    return float(report[test]["bw_bytes"])


def measure(test: str, folders: dict[str, Path], arguments: argparse.Namespace) -> list[Outcome]:
    runs: dict[str, list[float]] = {who: [] for who in folders}
    for turn in range(arguments.runs):
        for who in list(folders)[::(-1) ** turn]:
            runs[who].append(fio(folders[who], test, arguments))
    ratios = {proto: median(runs[proto]) / median(runs[DIRECT]) for proto in HOSTS}
    return [Outcome(test, proto, {"weft": runs[proto], DIRECT: runs[DIRECT]}, ratio, ratio >= TARGET)
            for proto, ratio in ratios.items()]


def print_columns(*cells: str) -> None:
    widths = (26, 25, 25, 22, 9, 0)
    print(" ".join(cell.ljust(width) for cell, width in zip(cells, widths)).rstrip(), flush=True)


def print_outcome(outcome: Outcome) -> None:
    rounds = [ours / theirs for ours, theirs in zip(*outcome.runs.values())]
    print_columns(f"1 MiB {outcome.name}s, {outcome.client.upper()} client",
                  *(with_spread(values, "B/s") for values in outcome.runs.values()),
                  f"{outcome.ratio:.2f} x ({min(rounds):.2f}-{max(rounds):.2f})",
                  f">= {TARGET} x", "met" if outcome.met else "MISSED")


def run_tests(arguments: argparse.Namespace, _: str) -> None:
    if not (arguments.build / "apps/weft-nfs").exists():
        raise RunFailed(f"{arguments.build} has no weft-nfs; run ./dev build, or correct --build")
    outcomes = []
    try:
        start_server()
        (EXPORT / "file").write_bytes(os.urandom(SIZE))
        with ExitStack() as stack:
            folders = mount_all(stack, arguments)
            if not arguments.json:
                print_columns("median (least-most)", "through weft-nfs", "RDMA to knfsd",
                              "ratio (of each round)", "target")
            for test in arguments.tests or TESTS:
                for outcome in measure(test, folders, arguments):
                    outcomes.append(outcome)
                    if not arguments.json:
                        print_outcome(outcome)
    except (RuntimeError, OSError, subprocess.TimeoutExpired) as error:
        raise RunFailed(str(error)) from error
    setting = {"linux": os.uname().release, "depth": arguments.depth, "wait": arguments.wait,
               "runs": arguments.runs, "seconds": arguments.seconds}
    if arguments.json:
        print(json.dumps({"setting": setting, "results": [asdict(o) for o in outcomes]}, indent=2))
        return
    print(f"\n{sum(outcome.met for outcome in outcomes)} of {len(outcomes)} targets met;",
          ", ".join(f"{key} {value}" for key, value in setting.items()))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench nfs", description=__doc__,
                                     epilog="The guest sees only a build that is in this tree.")
    parser.add_argument("tests", nargs="*", metavar="TEST",
                        help=f"any of {', '.join(TESTS)} (default: all)")
    parser.add_argument("--depth", type=int, default=4, metavar="N",
                        help="transfers at once (default: 4)")
    parser.add_argument("--wait", choices=("spin", "adaptive", "sleep"), default="adaptive",
                        help="the gateways' mode (default: adaptive)")
    parser.add_argument("--json", action="store_true", help="print every run, for programs")
    add_run_options(parser, runs=5, seconds=2.0)
    arguments = parser.parse_args()
    for name in arguments.tests:
        if name not in TESTS:
            parser.error(f"no test is called {name!r}; use {', '.join(TESTS)}")
    if arguments.runs < 1 or not 0.5 <= arguments.seconds <= 60 or not 1 <= arguments.depth <= 32:
        parser.error("--runs must be at least 1, --seconds from 0.5 to 60, and --depth from 1 to 32")
    return arguments


if __name__ == "__main__":
    ARGUMENTS = parse_arguments()
    if "WEFT_GUEST" not in os.environ:
        BOOT = Path(__file__).resolve().parents[1] / "guest/boot"
        os.execv(BOOT, [str(BOOT), "--nfs", "python3", "-B", __file__, *sys.argv[1:]])
    sys.exit(run_benchmark(run_tests, ARGUMENTS))
