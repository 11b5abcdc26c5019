#!/usr/bin/env python3
"""Count the instructions of a small message on the mlx5 driver, with callgrind on the queue model."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

MESSAGES = 3200
TARGET = 400
# The first is the default queue depth: a sender that keeps its connection full.
BURSTS = (32, 8, 1)


def count(program: Path, burst: int, profile: Path) -> float:
    result = subprocess.run(
        ["valgrind", "--tool=callgrind", f"--callgrind-out-file={profile}", "--collect-atstart=no",
         "--toggle-collect=counted_*", "--zero-before=start_counting*", "--fair-sched=yes",
         program, str(burst), str(MESSAGES)],
        capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{program} failed under callgrind:\n{result.stderr[-2000:]}")
    total = re.search(r"^totals: (\d+)$", profile.read_text(), re.MULTILINE)
    if not total or int(total[1]) == 0:
        sys.exit(f"callgrind counted nothing; build {program} with its symbols")
    return int(total[1]) / MESSAGES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="an optimised build")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave callgrind's files here")
    options = parser.parse_args()
    program = options.build / "tests/mlx5/mlx5-stream"

    print("mlx5 direct on the queue model: instructions for an 8 B PUT, sent, completed and received")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        counts = [count(program, burst, folder / f"callgrind.out.{burst}") for burst in BURSTS]
    met = counts[0] <= TARGET
    for burst, instructions in zip(BURSTS, counts):
        verdict = f"   target {TARGET}: {'met' if met else 'MISSED'}" if burst == BURSTS[0] else ""
        print(f"  {burst:2} for each doorbell {instructions:6.0f}{verdict}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
