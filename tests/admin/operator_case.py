"""A test that runs weftctl against engines on the loopback interface."""

import json
import subprocess
from pathlib import Path
from typing import Any

from harness import BUILD, Case, Finished, Process, free_port, stop


class Operator(Case):
    def setUp(self) -> None:
        super().setUp()
        self.port = f"--port {free_port()}"

    def ctl(self, arguments: str) -> Finished:
        return self.execute(f"weftctl {arguments}")

    def do(self, arguments: str) -> None:
        """Make a change, which must succeed and, as with lnetctl, print nothing."""
        finished = self.ctl(arguments)
        self.assertEqual((finished.returncode, finished.stdout, finished.stderr), (0, "", ""))

    def show(self, arguments: str) -> Any:
        (answer,) = json.loads(self.assert_succeeded(self.ctl(f"{arguments} --json"))).values()
        return answer

    def nids(self, engine: str = "") -> list[str]:
        return [ni["nid"] for net in self.show(f"net show {engine}")
                for ni in net["local NI(s)"]]

    def embedder(self, program: str, arguments: str = "") -> tuple[Process, Path]:
        """Start a test program and wait until it is ready. Return it and its output file."""
        output = self.folder / f"output{len(list(self.folder.glob('output*')))}"
        with output.open("wb") as sink:
            process = subprocess.Popen([str(BUILD / "tests" / program), *arguments.split()],
                                       env=self.environment, stdout=sink)
        self.addCleanup(stop, process)
        self.wait_until(lambda: output.stat().st_size > 0, f"{program} is ready")
        return process, output

    def end(self, process: Process) -> None:
        process.terminate()
        self.assertEqual(process.wait(), 0)
