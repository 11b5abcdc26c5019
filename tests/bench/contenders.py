"""One short run of weft, UCX or a bare limit. Each gives its figures by name."""

import csv
import ctypes
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Figures = dict[str, float]

RUN_TIMEOUT_S = 60
IDLE_S = 1.0
HOP_S = 0.005
UCX_SETTINGS = {"shm": {"UCX_TLS": "sm"}, "tcp": {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}}
KEEP_AWAKE = """import os, sys
os.sched_setaffinity(0, [int(sys.argv[1])])
os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
while os.getppid() == int(sys.argv[2]): pass"""


class RunFailed(Exception):
    """A contender's run failed. The message is one line for the user."""


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def figures_of(record: dict[str, Any]) -> Figures:
    """Extract the figures from the JSON of weft-perf or bare."""
    figures = {"rate": record["msgs_per_s"], "bandwidth": record["bytes_per_s"]}
    if "half_rtt_ns" in record:
        figures |= {"p50": record["half_rtt_ns"]["p50"], "mean": record["half_rtt_ns"]["avg"]}
    return figures


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def await_listener(server: "subprocess.Popen[str]", port: int) -> None:
    """Wait for the port to appear in /proc: ucx_perftest accepts only one connection."""
    listening = re.compile(rf":{port:04X} 0+:0000 0A ")
    deadline = time.monotonic() + RUN_TIMEOUT_S
    while not listening.search(Path("/proc/net/tcp").read_text()):
        if server.poll() is not None or time.monotonic() > deadline:
            raise RunFailed(f"ucx_perftest did not listen on port {port}; check UCX_PERFTEST")
        time.sleep(0.005)


def cpu_seconds(pid: int) -> float:
    """The CPU time of all the process's threads, far finer than the ticks in /proc."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise RunFailed("weftd ended while idle; run it by hand to see why")
    return time.clock_gettime(clock.value)


@dataclass
class Contenders:
    build: Path
    ucx_perftest: str
    cores: tuple[int, int]
    seconds: float
    wait: str
    environment: dict[str, str]
    weft_record: dict[str, Any] | None = None  # the latest, for its version and page size
    transport: str = "shm"

    def use(self, transport: str) -> None:
        self.transport = transport
        self.environment = {**os.environ, **UCX_SETTINGS[transport],
                            "WEFT_RUNTIME_DIR": self.environment["WEFT_RUNTIME_DIR"]}

    def output_of(self, command: Sequence[object]) -> str:
        words = [str(word) for word in command]
        try:
            done = subprocess.run(words, env=self.environment, capture_output=True, text=True,
                                  timeout=RUN_TIMEOUT_S + 10 * self.seconds, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise RunFailed(str(error)) from error
        if done.returncode != 0:
            raise RunFailed(f"'{' '.join(words)}' failed: {last_line(done.stderr or done.stdout)}")
        return done.stdout

    @contextmanager
    def server(self, command: Sequence[object]) -> Iterator["subprocess.Popen[str]"]:
        with subprocess.Popen([str(word) for word in command], env=self.environment, text=True,
                              stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def cores_awake(self) -> Iterator[None]:
        """Keep both cores busy between runs, since a hypervisor may migrate an idle vCPU."""
        with ExitStack() as fillers:
            # Only with spin: a worker that sleeps would share its core with the busy loop.
            for core in self.cores if self.wait == "spin" else ():
                fillers.enter_context(
                    self.server([sys.executable, "-c", KEEP_AWAKE, core, os.getpid()]))
            yield

    def hop_ns(self) -> float:
        """Measure the current core-to-core latency."""
        return self.bare("lat", 8, 1, HOP_S)["p50"]

    def weft_perf(self, *arguments: object) -> Figures:
        record = json.loads(self.output_of([self.build / "apps/weft-perf", *arguments, "--json"]))
        self.weft_record = record
        return figures_of(record)

    def weft(self, test: str, size: int, *options: object) -> Figures:
        return self.weft_perf("-l", "{},{}".format(*self.cores), "--main-lcore", self.cores[0],
                              "--", test, "--local", self.transport, "--size", size,
                              "--wait", self.wait, "--duration", self.seconds, *options)

    def weft_on_one_core(self) -> Figures:
        half = self.weft_perf("-l", self.cores[0], "--", "lat", "--local", "shm",
                              "--wait", "adaptive", "--duration", self.seconds)
        return {"p50": 2 * half["p50"], "mean": 2 * half["mean"]}

    def idle_weftd(self) -> Figures:
        """Measure an idle weftd's CPU use after one client, so that leftover work counts."""
        with self.server([self.build / "apps/weftd", "--nid", "1@shm"]) as weftd:
            if weftd.stdout is None or not weftd.stdout.readline():
                raise RunFailed("weftd did not start; run it by hand to see why")
            self.weft_perf("lat", "1@shm", "--iters", 100)
            cpu, start = cpu_seconds(weftd.pid), time.monotonic()
            time.sleep(IDLE_S)
            return {"cpu": 100 * (cpu_seconds(weftd.pid) - cpu) / (time.monotonic() - start)}

    def ucx(self, test: str, size: int, usual_rate: float) -> Figures:
        """ucx_perftest takes no duration, so `usual_rate` turns ours into a count."""
        port = free_port()
        count = max(100, round(usual_rate * self.seconds))
        with self.server([self.ucx_perftest, "-p", port, "-c", self.cores[1]]) as server:
            await_listener(server, port)
            output = self.output_of([self.ucx_perftest, "127.0.0.1", "-p", port,
                                     "-c", self.cores[0], "-t", test, "-s", size, "-n", count,
                                     "-w", count // 4, "-f", "-v"])
        try:
            row = list(csv.DictReader(line for line in output.splitlines()
                                      if re.match(r"iterations,|\s*\d+,", line)))[-1]
            rate = float(row["overall_mr"])
            return {"p50": 1000 * float(row["50.0_percentile_lat"]),
                    "mean": 1000 * float(row["overall_lat"]),
                    "rate": rate, "bandwidth": rate * size}
        except (IndexError, KeyError, ValueError) as error:
            raise RunFailed(f"cannot read ucx_perftest's result '{last_line(output)}'; "
                            "use UCX 1.13 or later") from error

    def ucx_version(self) -> str:
        info = Path(self.ucx_perftest).with_name("ucx_info")
        text = self.output_of([info, "-v"]) if os.access(info, os.X_OK) else ""
        version = re.search(r"\d+\.\d+\.\d+", text)
        return version[0] if version else "of unknown version"

    def bare(self, test: str, size: int, depth: int, seconds: float | None = None) -> Figures:
        return figures_of(json.loads(self.output_of(
            [self.build / "tests/bench/bare", test, size, depth, seconds or self.seconds,
             *self.cores])))
