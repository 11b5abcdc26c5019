"""Measure what many peers, many operations and a second worker cost.

Each comparison takes turns in short runs, and the ratio of medians is judged.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "bench"))

from bench import add_run_options, run_benchmark, with_spread
from contenders import RunFailed, free_port

KIB = 1 << 10
BUSY = 1  # the number of the one busy peer; a crowd's follow it


class Node:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def answer(self) -> str:
        assert self.process.stdout is not None
        line = self.process.stdout.readline()
        if not line:
            raise RunFailed(f"{self.process.args!r} has failed; its own message is above")
        return line

    def command(self, *words: object) -> float:
        print(*words, file=self.process.stdin, flush=True)
        return float(self.answer())

    def resident_bytes(self) -> int:
        found = re.search(r"Rss: +(\d+)", Path(f"/proc/{self.process.pid}/smaps_rollup").read_text())
        assert found is not None
        return int(found[1]) * KIB

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))


def met_or_missed(met: bool) -> str:
    return "met" if met else "MISSED"


class Bench:
    def __init__(self, arguments: argparse.Namespace, network: str, folder: str) -> None:
        self.runs: int = arguments.runs
        self.ms = round(1000 * arguments.seconds)
        self.peers: int = arguments.peers
        self.cycles: int = arguments.cycles
        self.network = network
        self.command = [str(arguments.build / "tests/scale/scale-node"), network, str(free_port())]
        self.environment = {**os.environ, "WEFT_RUNTIME_DIR": f"{folder}/run"}
        self.cores = sorted(os.sched_getaffinity(0))[:2]

    @contextmanager
    def node(self, cores: list[int], *words: object) -> Iterator[Node]:
        with subprocess.Popen([*self.command, *map(str, words)], env=self.environment, text=True,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                              preexec_fn=lambda: os.sched_setaffinity(0, cores)) as process:
            try:
                yield Node(process)
            finally:
                process.kill()

    def start(self, stack: ExitStack, role: str, *numbers: int) -> Node:
        cores = self.cores[:1] if role == "hub" else self.cores[-1:]
        node = stack.enter_context(self.node(cores, role, *numbers))
        node.answer()
        return node

    def compare(self, title: str, unit: str, base: Callable[[], float], other: Callable[[], float],
                judge: Callable[[float], bool] | None = None, target: str = "") -> None:
        runs: dict[Callable[[], float], list[float]] = {base: [], other: []}
        for turn in range(self.runs):
            for contender in [base, other][::(-1) ** turn]:
                runs[contender].append(contender())
        ratio = median(runs[other]) / median(runs[base])
        self.say(title, f"{with_spread(runs[base], unit)} -> {with_spread(runs[other], unit)}",
                 f"{ratio:.2f} x", f"{target} {met_or_missed(judge(ratio))}" if judge else "")

    def say(self, title: str, figures: str, result: str, judgement: str) -> None:
        print(f"{self.network} {title:42} {figures:52} {result:9} {judgement}".rstrip(), flush=True)

    def many_peers(self, stack: ExitStack) -> None:
        alone, crowded = self.start(stack, "hub"), self.start(stack, "hub")
        self.start(stack, "crowd", BUSY, 1)
        self.start(stack, "crowd", BUSY + 1, self.peers)
        for hub in alone, crowded:
            hub.command("connect", BUSY, 1)
        before = crowded.resident_bytes()
        crowded.command("connect", BUSY + 1, self.peers)
        each = (crowded.resident_bytes() - before) / self.peers / KIB
        self.say(f"memory of each of {self.peers} idle peers", "", f"{each:.0f} KiB",
                 f"<= 256 KiB {met_or_missed(each <= 256)}")
        for title, depth in ("round trip", 1), ("time of a PUT, 128 open", 128):
            self.compare(f"{title}, 0 -> {self.peers} idle", "ns",
                         lambda: alone.command("stream", BUSY, 1, depth, self.ms),
                         lambda: crowded.command("stream", BUSY, 1, depth, self.ms),
                         lambda ratio: ratio < 1.1, "< 1.1 x")
        few = max(self.peers // 10, 1)
        self.start(stack, "crowd", BUSY + 1 + self.peers, few)
        alone.command("connect", BUSY + 1 + self.peers, few)
        self.compare(f"time of a PUT, {few} -> {self.peers} busy peers", "ns",
                     lambda: alone.command("stream", BUSY + 1 + self.peers, few, few, self.ms),
                     lambda: crowded.command("stream", BUSY + 1, self.peers, self.peers, self.ms),
                     lambda ratio: ratio <= 2, "<= 2 x")

    def one_peer(self, stack: ExitStack) -> None:
        hub = self.start(stack, "hub")
        self.start(stack, "crowd", BUSY, 1)
        self.compare("time of a PUT, 1,000 -> 100,000 open", "ns",
                     lambda: hub.command("stream", BUSY, 1, 1000, self.ms),
                     lambda: hub.command("stream", BUSY, 1, 100000, self.ms),
                     lambda ratio: ratio <= 2, "<= 2 x")
        self.compare("p99 of 64 B, alone -> beside 16 x 1 MiB", "ns",
                     lambda: hub.command("ping", BUSY, 0, self.ms),
                     lambda: hub.command("ping", BUSY, 16, self.ms))

    def visitors(self, stack: ExitStack) -> None:
        hub = self.start(stack, "hub", 1)

        def after(cycles: int) -> tuple[int, int]:
            if subprocess.run([*self.command, "visit", str(cycles)], env=self.environment).returncode:
                raise RunFailed("a visitor has failed; its own message is above")
            # The hub frees a departed peer's state only after a delay.
            time.sleep(min(cycles / 100, 2))
            return hub.resident_bytes() // KIB, hub.descriptors()

        first, last = after(self.cycles // 5 + 1), after(self.cycles)
        self.say(f"over {self.cycles} peers that come and go",
                 f"{first[0]} KiB, {first[1]} descriptors -> {last[0]} KiB, {last[1]} descriptors", "",
                 f"flat {met_or_missed(last[0] <= 1.02 * first[0] and last[1] <= first[1])}")

    def loopback(self, workers: int) -> float:
        with self.node(self.cores, "loopback", workers, self.ms) as node:
            return float(node.answer())


def run(arguments: argparse.Namespace, folder: str) -> None:
    for network in "shm", "tcp":
        bench = Bench(arguments, network, folder)
        for part in bench.many_peers, bench.one_peer, bench.visitors:
            with ExitStack() as stack:
                part(stack)
    bench.network = "lo "
    bench.compare("PUTs of one worker -> of two", "/s", lambda: bench.loopback(1),
                  lambda: bench.loopback(2), lambda ratio: ratio >= 1.8, ">= 1.8 x")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench scale", description=__doc__)
    parser.add_argument("--peers", type=int, default=1000, metavar="N",
                        help="in the crowd, up to 1,000, which take 2 GB (default: 1000)")
    parser.add_argument("--cycles", type=int, default=5000, metavar="N",
                        help="of connecting and leaving (default: 5000)")
    add_run_options(parser, runs=11, seconds=0.2)
    arguments = parser.parse_args()
    if not (arguments.runs >= 1 and 0.01 <= arguments.seconds <= 60 and 1 <= arguments.peers <= 1000
            and 1 <= arguments.cycles <= 100000):
        parser.error("give --runs from 1, --seconds from 0.01 to 60, --peers from 1 to 1000, "
                     "and --cycles from 1 to 100000")
    return arguments


if __name__ == "__main__":
    sys.exit(run_benchmark(run, parse_arguments()))
