"""Starting weft-nfs, and reading what it says."""

import os
import re
import select
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from harness import Case, Process, proc_stat


class Gateway:
    def __init__(self, case: Case, arguments: str) -> None:
        """Start weft-nfs. Unless the test ends it, teardown expects a clean exit on SIGTERM."""
        self.case = case
        self.process: Process = case.start(f"weft-nfs {arguments}")
        self.log = ""
        case.servers.append(self.process)

    def await_ready(self) -> "Gateway":
        assert self.process.stdout is not None
        self.greeting = self.process.stdout.readline().decode()
        if " ready on " not in self.greeting:
            self.case.fail(f"weft-nfs did not start: {self.case.finish(self.process).stderr}")
        return self

    @property
    def port(self) -> int:
        return int(self.greeting.split()[4].split(":")[-2])

    def await_line(self, pattern: str) -> str:
        """Wait for a log line that matches, and remove it from `log`."""
        def has_said_it() -> bool:
            assert self.process.stderr is not None
            if select.select([self.process.stderr], [], [], 0)[0]:
                self.log += os.read(self.process.stderr.fileno(), 65536).decode()
            return re.search(f"{pattern}.*\n", self.log) is not None

        try:
            self.case.wait_until(has_said_it, f"weft-nfs says '{pattern}'")
        except AssertionError as failure:
            failure.add_note(f"it said:\n{self.log}")
            raise
        found = re.search(f".*{pattern}.*\n", self.log)
        assert found is not None
        self.log = self.log.replace(found[0], "", 1)
        return found[0]

    def counts(self) -> dict[str, int]:
        self.process.send_signal(signal.SIGUSR1)
        return {name: int(value)
                for name, value in re.findall(r"(\w+)=(\d+)", self.await_line("counts: "))}

    def await_counts(self, **expected: int) -> None:
        self.case.wait_until(lambda: expected.items() <= self.counts().items(),
                             f"the counts are {expected}")

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        try:
            self.case.wait_until(lambda: proc_stat(self.process.pid)[0] == "T", "it has stopped")
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
