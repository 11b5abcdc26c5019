"""Runs the built programs as a user would, and reports unittest's results as TAP."""

import contextlib
import json
import os
import random
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

BUILD = Path(os.environ["WEFT_BUILD_DIR"])
WAIT_LIMIT_S = 60  # only a failing test waits this long
CORES = sorted(os.sched_getaffinity(0))
NID = "7@shm"

Process = subprocess.Popen[bytes]
Finished = subprocess.CompletedProcess[str]

long = unittest.skipUnless(os.environ.get("WEFT_TEST_LONG"), "it is slow; ./dev test --long runs it")


def proc_stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat that follow the name. The first is the state."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def cpu_ticks(pid: int) -> int:
    return sum(int(field) for field in proc_stat(pid)[11:13])


def is_running(pid: int) -> bool:
    try:
        return proc_stat(pid)[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def free_port() -> int:
    """A TCP port that is free on every local address, and that no outgoing connection will take."""
    while True:
        with socket.socket() as probe:
            # A child that another thread is forking may briefly keep this socket open.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            port = random.SystemRandom().randrange(11000, 20000)
            with contextlib.suppress(OSError):
                probe.bind(("", port))
                return port


def diagnostics(stderr: str) -> list[str]:
    return [line for line in stderr.splitlines() if "to get hugepages" not in line]


def stop(process: Process) -> None:
    with process:
        process.kill()


class Case(unittest.TestCase):
    """Each test has a folder to work in, and a runtime folder that it must leave empty."""

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="weft-")))
        self.runtime = self.folder / "run"
        self.programs = BUILD / "apps"
        self.environment = {**os.environ, "WEFT_RUNTIME_DIR": str(self.runtime),
                            "WEFT_STATE_DIR": str(self.folder / "state")}
        self.launcher: list[str] = []  # put before each command
        self.servers: list[Process] = []
        self.started: list[Process] = []

    def tearDown(self) -> None:
        for server in self.servers:
            if server.returncode is None:
                server.terminate()
                self.assert_succeeded(self.finish(server))
        # A killed process's control socket stays until the next engine starts.
        excused = {f"{process.pid}.0.control" for process in self.started
                   if process.returncode == -signal.SIGKILL}
        self.assertEqual([path for path in self.runtime.glob("*") if path.name not in excused], [])

    def start(self, command: str | Sequence[str]) -> Process:
        program, *arguments = command.split() if isinstance(command, str) else command
        process = subprocess.Popen([*self.launcher, str(self.programs / program), *arguments],
                                   cwd=self.folder, env=self.environment, stdin=subprocess.PIPE,
                                   stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.addCleanup(stop, process)
        self.started.append(process)
        return process

    def finish(self, process: Process, feed: bytes | None = None) -> Finished:
        stdout, stderr = process.communicate(feed, timeout=WAIT_LIMIT_S)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout.decode(),
                                           stderr.decode(errors="replace"))

    def execute(self, command: str | Sequence[str]) -> Finished:
        return self.finish(self.start(command))

    def serve(self, arguments: str = f"--nid {NID}") -> Process:
        """Start weftd and wait until it is ready. tearDown checks that SIGTERM ends it cleanly."""
        server = self.start(f"weftd {arguments}")
        assert server.stdout is not None
        self.greeting = server.stdout.readline().decode()
        if " ready on " not in self.greeting:
            self.fail(f"weftd did not start: {self.finish(server).stderr}")
        self.servers.append(server)
        return server

    def reload(self, daemon: Process) -> str:
        """Send SIGHUP, and return what the daemon logs up to the line that gives the result."""
        assert daemon.stderr is not None
        daemon.send_signal(signal.SIGHUP)
        log = b""
        while not re.search(rb"(reloaded|SIGHUP changes nothing).*\n", log):
            self.assertTrue(select.select([daemon.stderr], [], [], WAIT_LIMIT_S)[0], log)
            self.assertTrue(more := os.read(daemon.stderr.fileno(), 65536), log)
            log += more
        return log.decode()

    def measure(self, arguments: str) -> Any:
        return json.loads(self.assert_succeeded(self.execute(f"weft-perf {arguments} --json")))

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + WAIT_LIMIT_S
        while not condition():
            self.assertLess(time.monotonic(), deadline, f"gave up waiting until {what}")
            time.sleep(0.005)

    def await_traffic(self, server_pid: int) -> None:
        """Wait until the server has used 10 more CPU ticks, which an idle one never does."""
        enough = cpu_ticks(server_pid) + 10
        self.wait_until(lambda: cpu_ticks(server_pid) >= enough, "the server is busy")

    def assert_succeeded(self, finished: Finished) -> str:
        self.assertEqual(finished.returncode, 0, f"{finished.args}: {finished.stderr}")
        return finished.stdout

    def assert_has(self, found: dict[str, Any], **expected: Any) -> None:
        self.assertEqual({key: found[key] for key in expected}, expected)

    def assert_failed(self, finished: Finished, status: int, cause: str) -> None:
        """The program exited with `status` and one line: the cause, a semicolon and the fix."""
        lines = diagnostics(finished.stderr)
        self.assertEqual((finished.returncode, len(lines)), (status, 1),
                         f"{finished.args}: {finished.stderr}")
        self.assertRegex(lines[0], rf"^weft[-a-z]+: .*{cause}")
        self.assertRegex(lines[0], r"; \S")


def outcome(test: unittest.TestCase) -> unittest.TestResult:
    result = unittest.TestResult()
    test.run(result)
    return result


def main(at_once: int = 1) -> None:
    """With an argument, runs only the tests that have it in their name.

    Tests that mostly wait can run several at once.
    """
    suites = unittest.defaultTestLoader.loadTestsFromModule(sys.modules["__main__"])
    tests = [test for suite in suites if isinstance(suite, unittest.TestSuite) for test in suite
             if isinstance(test, unittest.TestCase)
             and all(word in test.id() for word in sys.argv[1:])]
    failed = not tests
    print(f"1..{len(tests)}")
    results = (map(outcome, tests) if at_once == 1 else
               ThreadPoolExecutor(at_once).map(outcome, tests))
    for number, (test, result) in enumerate(zip(tests, results), 1):
        faults = result.errors + result.failures
        failed |= bool(faults)
        skip = f" # SKIP {result.skipped[0][1]}" if result.skipped else ""
        print(f"{'not ok' if faults else 'ok'} {number} {test.id().rpartition('.test_')[2]}{skip}",
              flush=True)
        for where, trace in faults:
            print(where, trace, sep="\n", file=sys.stderr)
    sys.exit(failed)
