"""Time messages of new data with weft, UCX and no library, over the whole range of sizes.

One program, tests/bench/sweep/sweep.c, is built with each. The three take turns, and each ratio is
weft's median time divided by UCX's. The exit status is 1 if a run fails; a missed target is only
reported. ./dev --help lists the other benchmarks.
"""

import argparse
import json
import math
import os
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

from bench import MOVED, TRIES, add_run_options, digits, run_benchmark
from contenders import Contenders, free_port

KIB = 1 << 10
# The powers of two, and the sizes halfway between them up to 96 KiB.
SIZES = sorted([1 << power for power in range(3, 21)] + [3 << power for power in range(3, 16)])
LIBRARIES = ("weft", "ucx", "bare")
TARGETS = {"latency": 1.0, "stream": 0.8}
MEMORIES = ("own", "plain")
COLOURS = {"weft": "#0b62c4", "ucx": "#d97a16", "bare": "#98a2ad"}
NAMES = {"weft": "weft", "ucx": "UCX", "bare": "no library"}
TITLES = {"latency": "Half round trip", "stream": "Time per message in a stream"}


@dataclass
class Cell:
    test: str
    memory: str
    size: int
    runs: dict[str, list[float]] = field(default_factory=dict)  # nanoseconds, by library
    hops_ns: list[float] = field(default_factory=list)  # the bare half round trip of each round

    def median(self, library: str) -> float:
        return median(self.runs[library])

    def ratio(self) -> float:
        return self.median("weft") / self.median("ucx")

    def is_met(self) -> bool:
        return self.ratio() <= TARGETS[self.test]


def size_text(size: int) -> str:
    power = min(int(math.log(size, KIB) + 1e-9), 2) if size % 512 == 0 else 0
    return f"{size / KIB ** power:g} {('B', 'KiB', 'MiB')[power]}"


def time_text(ns: float) -> str:
    power = min(int(math.log(max(ns, 1), 1000) + 1e-9), 2)
    return f"{digits(ns / 1000 ** power)} {('ns', 'µs', 'ms')[power]}"


class Sweep:
    def __init__(self, arguments: argparse.Namespace, runtime_dir: str) -> None:
        self.arguments = arguments
        client, server = arguments.cores
        self.machine = Contenders(arguments.build, "", (client, server), arguments.seconds,
                                  "spin", {"WEFT_RUNTIME_DIR": runtime_dir})
        self.machine.use(arguments.network)
        if arguments.ucx:
            self.machine.environment["LD_LIBRARY_PATH"] = str(arguments.ucx)
        self.versions: dict[str, str] = {}

    def run(self, library: str, memory: str, sizes: list[int]) -> dict[tuple[str, int], float]:
        output = self.machine.output_of(
            [self.arguments.build / f"tests/bench/sweep/sweep-{library}", self.arguments.network,
             memory, self.arguments.vary, free_port(), self.arguments.seconds,
             *self.arguments.cores, *sizes])
        records = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        self.versions[library] = records[0]["version"]
        return {(record["test"], record["size"]): record["ns"] for record in records}

    def add_round(self, cells: list[Cell], order: tuple[str, ...]) -> None:
        """Run each library once. Repeat that if the distance between the cores has changed."""
        sizes = sorted({cell.size for cell in cells})
        for _ in range(TRIES):
            results, hops = {}, [self.machine.hop_ns()]
            for library in order:
                results[library] = self.run(library, cells[0].memory, sizes)
                hops.append(self.machine.hop_ns())
            if max(hops) < MOVED * min(hops):
                break
        else:
            print("bench: the distance between the cores keeps changing, so expect noise", file=sys.stderr)
        for cell in cells:
            cell.hops_ns.append(median(hops))
            for library, times in results.items():
                cell.runs.setdefault(library, []).append(times[cell.test, cell.size])

    def measure(self) -> list[Cell]:
        groups = [[Cell(test, memory, size) for test in TARGETS for size in self.arguments.sizes]
                  for memory in MEMORIES]
        with self.machine.cores_awake():
            for turn in range(self.arguments.runs):
                for cells in groups:
                    self.add_round(cells, LIBRARIES[::(-1) ** turn])
        return [cell for cells in groups for cell in cells]


def print_table(cells: list[Cell]) -> None:
    for test, title in TITLES.items():
        print(f"\n{title}; * marks a ratio above {TARGETS[test]:g}")
        print(f"{'':9}{'own memory':>31}{'plain memory':>31}")
        print(f"{'size':>9}" + f"{'weft':>12}{'UCX':>10}{'ratio':>8} " * 2 + f"{'no library':>12}")
        for size in sorted({cell.size for cell in cells}):
            row = [cell for cell in cells if (cell.test, cell.size) == (test, size)]
            print(f"{size_text(size):>9}" + "".join(
                f"{time_text(cell.median('weft')):>12}{time_text(cell.median('ucx')):>10}"
                f"{cell.ratio():8.2f}{' ' if cell.is_met() else '*'}" for cell in row)
                + f"{time_text(row[0].median('bare')):>12}")


def draw_panel(cells: list[Cell], left: int) -> list[str]:
    """Both axes are logarithmic. A dashed curve is for plain memory."""
    width, top, bottom = 330, 80, 330
    sizes = sorted({cell.size for cell in cells})
    times = [cell.median(library) for cell in cells for library in LIBRARIES]
    low, high = math.floor(math.log10(min(times))), math.floor(math.log10(max(times))) + 1

    def x(size: int) -> float:
        return left + width * math.log(size / sizes[0]) / math.log(max(sizes[-1] / sizes[0], 2))

    def y(ns: float) -> float:
        return bottom - (bottom - top) * (math.log10(ns) - low) / (high - low)

    parts = [f'<text x="{left}" y="{top - 12}" font-weight="bold">{TITLES[cells[0].test]}</text>']
    for ns in (10.0 ** power for power in range(low, high + 1)):
        parts += [f'<path d="M{left} {y(ns):.0f}h{width}" stroke="#d0d7de"/>',
                  f'<text x="{left - 6}" y="{y(ns) + 4:.0f}" text-anchor="end">{time_text(ns)}</text>']
    parts += [f'<text x="{x(size):.0f}" y="{bottom + 18}" text-anchor="middle">{size_text(size)}</text>'
              for size in sizes if size in (8, 64, 512, 4 * KIB, 64 * KIB, KIB * KIB)]
    for library, memory in [("bare", "own"), *((name, kind) for name in ("ucx", "weft") for kind in MEMORIES)]:
        points = " ".join(f"{x(cell.size):.0f},{y(cell.median(library)):.0f}"
                          for cell in cells if cell.memory == memory)
        dashes = ' stroke-dasharray="4 3"' if memory == "plain" else ""
        parts.append(f'<polyline points="{points}" fill="none" stroke="{COLOURS[library]}" '
                     f'stroke-width="2"{dashes}/>')
    return parts


def draw(cells: list[Cell], network: str) -> str:
    parts = ['<svg xmlns="http://www.w3.org/2000/svg" width="830" height="390" viewBox="0 0 830 390" '
             'font-family="sans-serif" font-size="12" fill="#1f2328">',
             # An opaque background keeps the text readable on dark pages.
             '<rect x="0.5" y="0.5" width="829" height="389" rx="8" fill="#f6f8fa" stroke="#d0d7de"/>',
             f'<text x="20" y="32" font-size="16" font-weight="bold">New data over {network}, '
             'by message size; lower is better</text>',
             '<text x="20" y="376" fill="#57606a">Solid curves send from memory that the library has '
             'allocated, and dashed ones from malloc().</text>']
    parts += [f'<text x="{600 + 60 * index}" y="32" font-size="14" font-weight="bold" '
              f'fill="{COLOURS[library]}">{NAMES[library]}</text>' for index, library in enumerate(LIBRARIES)]
    for index, test in enumerate(TITLES):
        parts += draw_panel([cell for cell in cells if cell.test == test], 66 + 405 * index)
    return "\n".join([*parts, "</svg>\n"])


def run(arguments: argparse.Namespace, runtime_dir: str) -> None:
    sweep = Sweep(arguments, runtime_dir)
    cells = sweep.measure()
    setting = {"network": arguments.network, "vary": arguments.vary, "weft": sweep.versions["weft"],
               "ucx": sweep.versions["ucx"], "cores": arguments.cores, "runs": arguments.runs,
               "seconds": arguments.seconds,
               "ns_between_cores": round(median(cells[0].hops_ns))}
    if arguments.plot:
        arguments.plot.write_text(draw(cells, arguments.network), encoding="utf-8")
    if arguments.json:
        print(json.dumps({"setting": setting, "results": [
            asdict(cell) | {"ratio": cell.ratio(), "met": cell.is_met()} for cell in cells]}))
        return
    print_table(cells)
    print(f"\n{sum(cell.is_met() for cell in cells)} of {len(cells)} targets met;",
          ", ".join(f"{key} {value}" for key, value in setting.items()))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("network", nargs="?", choices=("shm", "tcp"), default="shm")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, metavar="BYTES",
                        help="the message sizes (default: 31 sizes from 8 B to 1 MiB)")
    parser.add_argument("--vary", choices=("nothing", "sizes", "portals", "peers"), default="nothing",
                        help="let the size, an eighth and a 64th of it take turns, or four portals, "
                             "or four peers (default: nothing)")
    parser.add_argument("--cores", type=int, nargs=2, metavar="CORE",
                        default=sorted(os.sched_getaffinity(0))[:2],
                        help="the client's and the server's (default: the first two)")
    parser.add_argument("--ucx", type=Path, metavar="FOLDER",
                        help="where libucp.so.0 is (default: the system's UCX)")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="also draw the curves")
    parser.add_argument("--json", action="store_true", help="print every run, for programs")
    add_run_options(parser, runs=5, seconds=0.02)
    arguments = parser.parse_args()
    arguments.sizes = sorted(set(arguments.sizes))
    if arguments.runs < 1 or not 0 < arguments.seconds <= 0.5:
        parser.error("--runs must be at least 1, and --seconds above 0 and at most 0.5")
    if not 1 <= arguments.sizes[0] <= arguments.sizes[-1] <= KIB * KIB:
        parser.error(f"--sizes must be from 1 to {KIB * KIB}")
    if len(set(arguments.cores) & os.sched_getaffinity(0)) != 2:
        parser.error("--cores must be two different cores that this process may use")
    if arguments.ucx and not (arguments.ucx / "libucp.so.0").exists():
        parser.error(f"--ucx {arguments.ucx} has no libucp.so.0; name the lib folder of a UCX")
    if arguments.plot and (arguments.plot.is_dir() or not arguments.plot.parent.is_dir()):
        parser.error(f"--plot {arguments.plot} must name a file in a folder that exists")
    return arguments


if __name__ == "__main__":
    sys.exit(run_benchmark(run, parse_arguments()))
