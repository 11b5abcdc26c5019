"""Measure what the counters cost, beside a build that has none (WEFT_UNCOUNTED).

The difference is far less than the machine's noise, so the two take turns in many short runs.
"""

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median, quantiles

from bench import Test, add_run_options, run_benchmark, steady_round, with_spread
from contenders import Contenders

TARGET = 0.98


def run(arguments: argparse.Namespace, runtime_dir: str) -> None:
    cores = sorted(os.sched_getaffinity(0))
    counted = Contenders(arguments.build, "", (cores[0], cores[:2][-1]), arguments.seconds, "spin",
                         {**os.environ, "WEFT_RUNTIME_DIR": runtime_dir})
    uncounted = replace(counted, build=arguments.uncounted)
    test = Test({"counted": lambda _: counted.weft("rate", 8),
                 "uncounted": lambda _: uncounted.weft("rate", 8)}, [])
    with counted.cores_awake():
        rounds = [steady_round(test, list(test.contenders)[::(-1) ** turn], counted)[0]
                  for turn in range(arguments.runs)]
    rates = {who: [own[who]["rate"] for own in rounds] for who in test.contenders}
    for who, values in rates.items():
        print(f"8 B on shm, {who:10} {with_spread(values, 'msg/s')}")
    ratio = median(rates["counted"]) / median(rates["uncounted"])
    low, middle, high = quantiles(own["counted"]["rate"] / own["uncounted"]["rate"] for own in rounds)
    print(f"\n{ratio:.3f} x, target > {TARGET} x: {'met' if ratio > TARGET else 'MISSED'};",
          f"the rounds' own ratios have the quartiles {low:.3f}, {middle:.3f} and {high:.3f};",
          f"runs {arguments.runs}, seconds {arguments.seconds}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench counters", description=__doc__)
    parser.add_argument("--uncounted", type=Path, default=Path("build-uncounted"), metavar="FOLDER",
                        help="the same without counters (default: build-uncounted)")
    add_run_options(parser, runs=101, seconds=0.1)
    arguments = parser.parse_args()
    if arguments.runs < 2 or not 0.01 <= arguments.seconds <= 60:
        parser.error("--runs must be at least 2, and --seconds from 0.01 to 60")
    return arguments


if __name__ == "__main__":
    sys.exit(run_benchmark(run, parse_arguments()))
