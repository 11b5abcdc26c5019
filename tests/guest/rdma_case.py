"""weftd and weft-perf on the device that has the addresses in WEFT_RDMA_ADDRESSES."""

import json
import os
import select
import subprocess

from harness import WAIT_LIMIT_S, Case, Process

ADDRESSES = os.environ["WEFT_RDMA_ADDRESSES"].split()
IN_GUEST = "WEFT_GUEST" in os.environ
NID = f"{ADDRESSES[0]}@o2ib"
PORT = "--port 20987"
MIB = 1 << 20


def run(command: str) -> None:
    subprocess.run(command.split(), check=True, timeout=WAIT_LIMIT_S)


class RdmaCase(Case):
    def assert_arrives(self, content: bytes, arguments: str, nid: str = NID) -> None:
        (self.folder / "in").write_bytes(content)
        result = self.measure(f"{arguments} {nid} {PORT} --data in --verify --output out")
        self.assertEqual((result["bytes"], result["errors"], result["verified"]),
                         (len(content), 0, True), arguments)
        self.assertTrue((self.folder / "out").read_bytes() == content, arguments)

    def start_stream(self, server: Process, arguments: str, nid: str = NID) -> Process:
        client = self.start(f"weft-perf {arguments} {nid} {PORT} --duration 1h --json")
        # A connection alone costs an emulated server what a stream costs a real one.
        for _ in range(4):
            self.await_traffic(server.pid)
        return client

    def assert_run_failed(self, client: Process) -> None:
        finished = self.finish(client)
        self.assertEqual(finished.returncode, 1, finished.stderr)
        self.assertGreater(json.loads(finished.stdout)["errors"], 0, finished.stderr)

    def await_line(self, server: Process, text: str) -> None:
        said = bytearray()

        def has_said_it() -> bool:
            assert server.stderr is not None
            if select.select([server.stderr], [], [], 0)[0]:
                said.extend(os.read(server.stderr.fileno(), 4096))
            return text.encode() in said

        self.wait_until(has_said_it, f"weftd says '{text}'")
