"""Measure null calls over weft's shared memory beside libtirpc over loopback TCP.

The contenders take turns in short runs. The target is judged with one call open at a time, which
is all that libtirpc can do, against whichever placement suits libtirpc better.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "bench"))

from bench import add_run_options, run_benchmark, with_spread
from contenders import RUN_TIMEOUT_S, RunFailed, last_line

TARGET = 10
# The library, how many calls are open, and on how many cores.
CONTENDERS = {
    "weft": ("weft", 1, 2),
    "weft, 32 open": ("weft", 32, 2),
    "libtirpc": ("libtirpc", 1, 2),
    "libtirpc, one core": ("libtirpc", 1, 1),
}


def calls_a_second(name: str, arguments: argparse.Namespace, folder: str) -> float:
    library, depth, core_count = CONTENDERS[name]
    cores = sorted(os.sched_getaffinity(0))[:core_count]
    words = (arguments.build / "tests/rpcrdma/rpcrdma-null", library, depth, arguments.seconds,
             cores[0], cores[-1])
    try:
        done = subprocess.run([str(word) for word in words], capture_output=True, text=True,
                              timeout=RUN_TIMEOUT_S + arguments.seconds, check=False,
                              env={**os.environ, "WEFT_RUNTIME_DIR": f"{folder}/run"})
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RunFailed(f"{error}; run ./dev bench nfs, which builds it") from error
    if done.returncode != 0:
        raise RunFailed(f"{name} failed: {last_line(done.stderr)}")
    return float(done.stdout)


def run(arguments: argparse.Namespace, folder: str) -> None:
    runs: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    for turn in range(arguments.runs):
        for name in list(CONTENDERS)[::(-1) ** turn]:
            runs[name].append(calls_a_second(name, arguments, folder))
    print(f"{'median (least-most)':20} {'null calls':28} mean round trip")
    for name, rates in runs.items():
        trips = [CONTENDERS[name][1] * 1e9 / rate for rate in rates]
        print(f"{name:20} {with_spread(rates, '/s'):28} {with_spread(trips, 'ns')}")
    ratio = median(runs["weft"]) / max(median(runs[name]) for name in runs if "tirpc" in name)
    print(f"\n{ratio:.1f} x libtirpc, target >= {TARGET} x: {'met' if ratio >= TARGET else 'MISSED'};",
          f"runs {arguments.runs}, seconds {arguments.seconds}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_run_options(parser, runs=5, seconds=0.5)
    arguments = parser.parse_args()
    if arguments.runs < 1 or not 0.01 <= arguments.seconds <= 60:
        parser.error("--runs must be at least 1, and --seconds from 0.01 to 60")
    return arguments


if __name__ == "__main__":
    sys.exit(run_benchmark(run, parse_arguments()))
