"""Compare weft-perf with ucx_perftest and the bare limits, all sending the same bytes again and again.

The contenders take turns in short runs, so that a machine whose speed drifts treats them alike.
A round during which the two cores moved nearer or further apart is run again.
The exit status is 1 if a run fails; a missed target is only reported.
"""

import argparse
import json
import math
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from contenders import Contenders, Figures, RunFailed

KIB = 1 << 10
MIB = 1 << 20
DEPTH = 16  # weft-perf's default for bw
RATE_DEPTH = 128  # weft-perf's default for rate
UNITS = {"p50": "ns", "mean": "ns", "rate": "msg/s", "bandwidth": "B/s", "cpu": "%"}
MOVED = 1.5  # a change in core-to-core latency by this factor invalidates a round
TRIES = 4
LOWER_IS_BETTER = {"p50", "mean", "cpu"}


@dataclass(frozen=True)
class Goal:
    title: str
    figure: str
    against: str | None  # the contender that weft's figure is divided by
    target: float | None  # None: shown, but not judged


@dataclass(frozen=True)
class Test:
    contenders: dict[str, Callable[[Contenders], Figures]]
    goals: list[Goal]
    transport: str = "shm"


@dataclass(frozen=True)
class Outcome:
    test: str
    goal: Goal
    unit: str
    runs: dict[str, list[float]]
    hops_ns: list[float]  # the bare half round trip of each round, if it has a comparison
    medians: dict[str, float]
    value: float  # the ratio of medians, or weft's median where there is nothing to divide by
    met: bool | None


def latency(name: str, size: int, ucx_rate: float, target: float) -> Test:
    test = Test({"weft": lambda run: run.weft("lat", size, "--same-bytes"),
                 "ucx": lambda run: run.ucx("tag_lat", size, ucx_rate)},
                [Goal(f"{name} half round trip", "p50", "ucx", target),
                 Goal("  its mean", "mean", "ucx", None)])
    if size == 8:
        test.contenders["bare"] = lambda run: run.bare("lat", size, 1)
    return test


def rate(size: int, target: float | None) -> Test:
    test = Test({"weft": lambda run: run.weft("rate", size, "--same-bytes"),
                 "ucx": lambda run: run.ucx("tag_bw", size, 1.2e7 if size < 256 else 6e6)},
                [Goal(f"{size} B messages a second", "rate", "ucx", target)])
    if size == 8:
        test.contenders["bare"] = lambda run: run.bare("rate", size, 1)
    return test


def bandwidth(name: str, size: int, ucx_rate: float, target: float) -> Test:
    return Test({"weft": lambda run: run.weft("bw", size, "--same-bytes"),
                 "ucx": lambda run: run.ucx("tag_bw", size, ucx_rate),
                 "bare": lambda run: run.bare("memcpy", size, DEPTH)},
                [Goal(f"{name} bandwidth", "bandwidth", "ucx", target)])


TESTS = {
    "lat8": latency("8 B", 8, 3e6, 0.95),
    "lat4k": latency("4 KiB", 4 * KIB, 8e5, 1.0),
    "rate8": rate(8, 2.0),
    "rate32": rate(32, None),
    "rate256": rate(256, None),
    "bw64k": bandwidth("64 KiB", 64 * KIB, 1e5, 3.0),
    "bw1m": bandwidth("1 MiB", MIB, 1.5e4, 1.15),
    "onecore": Test({"weft": Contenders.weft_on_one_core},
                    [Goal("round trip on one core", "p50", None, 50000),
                     Goal("  its mean", "mean", None, 50000)]),
    "idle": Test({"weft": Contenders.idle_weftd}, [Goal("idle weftd, of a core", "cpu", None, 1)]),
    "tcp-lat8": Test({"weft": lambda run: run.weft("lat", 8, "--same-bytes"),
                      "ucx": lambda run: run.ucx("tag_lat", 8, 8e4),
                      "bare": lambda run: run.bare("tcp-lat", 8, 1)},
                     [Goal("tcp 8 B half round trip", "p50", "ucx", 0.85),
                      Goal("  its mean", "mean", "ucx", None)], "tcp"),
    "tcp-rate8": Test({"weft": lambda run: run.weft("rate", 8, "--same-bytes"),
                       "ucx": lambda run: run.ucx("tag_bw", 8, 1.7e5),
                       "bare": lambda run: run.bare("tcp-flow", 8, RATE_DEPTH)},
                      [Goal("tcp 8 B a second", "rate", "ucx", 10.0)], "tcp"),
    "tcp-bw1m": Test({"weft": lambda run: run.weft("bw", MIB, "--same-bytes"),
                      "ucx": lambda run: run.ucx("tag_bw", MIB, 1.3e3),
                      "bare": lambda run: run.bare("tcp-flow", MIB, 1)},
                     [Goal("tcp 1 MiB bandwidth", "bandwidth", "ucx", 2.0)], "tcp"),
}
TRANSPORTS = ("shm", "tcp")


def tests_named(words: list[str]) -> list[str]:
    return [name for word in words for name, test in TESTS.items()
            if word in (name, test.transport)]


def judge(name: str, goal: Goal, figures: dict[str, list[Figures]],
          hops_ns: Sequence[float] = ()) -> Outcome:
    runs = {who: [run[goal.figure] for run in own] for who, own in figures.items()}
    medians = {who: median(values) for who, values in runs.items()}
    value = medians["weft"] / (medians[goal.against] if goal.against else 1)
    met = None
    if goal.target is not None:
        met = value <= goal.target if goal.figure in LOWER_IS_BETTER else value >= goal.target
    return Outcome(name, goal, UNITS[goal.figure], runs, list(hops_ns), medians, value, met)


def steady_round(test: Test, order: list[str],
                 contenders: Contenders) -> tuple[dict[str, Figures], float]:
    """Run each contender once. Repeat if the core-to-core latency changed, whatever the results."""
    for _ in range(TRIES):
        results, hops = {}, [contenders.hop_ns()]
        for who in order:
            results[who] = test.contenders[who](contenders)
            hops.append(contenders.hop_ns())
        if max(hops) < MOVED * min(hops):
            break
    return results, median(hops)


def measure(name: str, contenders: Contenders, rounds: int) -> list[Outcome]:
    test = TESTS[name]
    order = list(test.contenders)
    contenders.use(test.transport)
    if order == ["weft"]:
        alone = {"weft": [test.contenders["weft"](contenders) for _ in range(rounds)]}
        return [judge(name, goal, alone) for goal in test.goals]
    with contenders.cores_awake():
        results = [steady_round(test, order[::(-1) ** turn], contenders) for turn in range(rounds)]
    figures = {who: [own[who] for own, _ in results] for who in order}
    return [judge(name, goal, figures, [hop for _, hop in results]) for goal in test.goals]


def scale_for(value: float, unit: str) -> tuple[float, str]:
    prefixes = {"ns": ["ns", "us", "ms"], "%": ["%"]}.get(unit) or [
        prefix + unit for prefix in ("", "k", "M", "G")]
    power = min(int(math.log(max(value, 1), 1000)), len(prefixes) - 1)
    return 1000.0 ** power, prefixes[power]


def digits(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def with_spread(values: list[float], unit: str) -> str:
    factor, name = scale_for(median(values), unit)
    low, middle, high = (digits(v / factor) for v in (min(values), median(values), max(values)))
    return f"{middle} {name} ({low}-{high})"


def print_columns(cells: list[str]) -> None:
    widths = (24, 25, 25, 24, 25, 10, 0)
    print(" ".join(cell.ljust(width) for cell, width in zip(cells, widths)).rstrip(), flush=True)


def print_outcome(outcome: Outcome) -> None:
    goal, runs = outcome.goal, outcome.runs
    ratio = target = ""
    if goal.against:
        rounds = [ours / theirs for ours, theirs in zip(runs["weft"], runs[goal.against])]
        ratio = f"{outcome.value:.2f} x {goal.against} ({min(rounds):.2f}-{max(rounds):.2f})"
    if goal.target is not None:
        factor, unit = (1.0, "x") if goal.against else scale_for(goal.target, outcome.unit)
        relation = "<=" if goal.figure in LOWER_IS_BETTER else ">="
        target = f"{relation} {goal.target / factor:g} {unit}"
    print_columns([goal.title,
                   *(with_spread(runs[who], outcome.unit) if who in runs else ""
                     for who in ("weft", "ucx", "bare")),
                   ratio, target, {True: "met", False: "MISSED", None: ""}[outcome.met]])


def describe_setting(contenders: Contenders, rounds: int, with_ucx: bool) -> dict[str, object]:
    record = contenders.weft_record or {}
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {"weft": record["version"], "ucx": contenders.ucx_version() if with_ucx else None,
            "processor": model[1] if model else os.uname().machine,
            "cores": list(contenders.cores), "page_size": record["page_size"],
            "wait": contenders.wait, "runs": rounds, "seconds": contenders.seconds}


def add_run_options(parser: argparse.ArgumentParser, runs: int, seconds: float) -> None:
    parser.add_argument("--runs", type=int, default=runs, metavar="N",
                        help="of each contender in each test (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=seconds, metavar="T",
                        help="about how long a run measures (default: %(default)g)")
    parser.add_argument("--build", type=Path, default=Path("build"), metavar="FOLDER",
                        help="where the programs were built (default: %(default)s)")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench perftest", description=__doc__,
        epilog="UCX_PERFTEST names the ucx_perftest to use (default: the one on PATH).")
    parser.add_argument("tests", nargs="*", metavar="TEST",
                        help=f"shm (the default) or tcp for all tests of that transport, "
                             f"or any of {', '.join(TESTS)}")
    parser.add_argument("--cores", type=int, nargs=2, metavar="CORE",
                        default=sorted(os.sched_getaffinity(0))[:2],
                        help="the sender's and the receiver's (default: the first two)")
    parser.add_argument("--wait", choices=("spin", "adaptive", "sleep"), default="spin",
                        help="weft's mode on two cores (default: spin, as UCX does)")
    parser.add_argument("--json", action="store_true", help="print every run, for programs")
    add_run_options(parser, runs=5, seconds=0.2)
    arguments = parser.parse_args()
    for name in arguments.tests:
        if not tests_named([name]):
            parser.error(f"no test is called {name!r}; use {', '.join([*TRANSPORTS, *TESTS])}")
    if arguments.runs < 1 or not 0 < arguments.seconds <= 60:
        parser.error("--runs must be at least 1, and --seconds above 0 and at most 60")
    if len(set(arguments.cores) & os.sched_getaffinity(0)) != 2:
        parser.error("--cores must be two different cores that this process may use")
    return arguments


def run_tests(arguments: argparse.Namespace, runtime_dir: str) -> None:
    names = tests_named(arguments.tests or ["shm"])
    with_ucx = any("ucx" in TESTS[name].contenders for name in names)
    ucx_perftest = shutil.which(os.environ.get("UCX_PERFTEST") or "ucx_perftest")
    if with_ucx and ucx_perftest is None:
        raise RunFailed("cannot find ucx_perftest; install ucx-utils, or correct UCX_PERFTEST")
    sender, receiver = arguments.cores
    contenders = Contenders(arguments.build, ucx_perftest or "", (sender, receiver),
                            arguments.seconds, arguments.wait, {"WEFT_RUNTIME_DIR": runtime_dir})
    outcomes: list[Outcome] = []

    if not arguments.json:
        print_columns(["median (least-most)", "weft", "UCX", "bare limit", "ratio (of each round)",
                       "target"])
    for name in names:
        for outcome in measure(name, contenders, arguments.runs):
            outcomes.append(outcome)
            if not arguments.json:
                print_outcome(outcome)
    setting = describe_setting(contenders, arguments.runs, with_ucx)
    if arguments.json:
        print(json.dumps({"setting": setting, "results": [asdict(o) for o in outcomes]}, indent=2))
        return
    verdicts = [outcome.met for outcome in outcomes if outcome.met is not None]
    print(f"\n{sum(verdicts)} of {len(verdicts)} targets met;",
          ", ".join(f"{key} {value}" for key, value in setting.items() if value is not None))


def run_benchmark(run: Callable[[argparse.Namespace, str], None],
                  arguments: argparse.Namespace) -> int:
    try:
        with tempfile.TemporaryDirectory(prefix="weft-bench-") as runtime_dir:
            run(arguments, runtime_dir)
    except RunFailed as failure:
        print(f"bench: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(run_benchmark(run_tests, parse_arguments()))
