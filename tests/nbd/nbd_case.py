"""Starts a target and a gateway, and runs Debian's NBD clients against them."""

import json
import os
import select
import shutil
import signal
import subprocess
from pathlib import Path

from harness import NID, WAIT_LIMIT_S, Case, Process, stop
from nbd_raw import MIB, Client

PACKAGES = {"fio": "fio", "nbdcopy": "libnbd-bin", "nbdinfo": "libnbd-bin", "qemu-io": "qemu-utils",
            "qemu-img": "qemu-utils", "qemu-nbd": "qemu-utils", "mke2fs": "e2fsprogs"}
SOURCES = Path(__file__).parents[2] / "engine"


class GatewayCase(Case):
    def setUp(self) -> None:
        super().setUp()
        self.nid = NID
        self.fabric = ""  # options for both
        self.access = ""  # options of the export
        self.address: str | tuple[str, int] = str(self.folder / "nbd")
        self.uri = f"nbd+unix:///disk?socket={self.address}"
        self.log = bytearray()
        self.clients: list[Client] = []

    def tearDown(self) -> None:
        """Close the clients and stop the gateway first, so that its drain does not wait."""
        for client in self.clients:
            client.close()
        self.servers.sort(key=lambda server: "weft-nbd" not in str(server.args))
        super().tearDown()

    def make_file(self, name: str, size: int) -> Path:
        with (self.folder / name).open("wb") as file:
            file.truncate(size)
        return self.folder / name

    def start_target(self, store: str = "ram:64m", wrapper: tuple[str, ...] = ()) -> None:
        self.launcher = list(wrapper)
        self.target = self.serve(f"--nid {self.nid} {self.fabric} "
                                 f"--export disk={store}{self.access}")
        self.launcher = []

    def start_gateway(self, options: str = "", listen: str = "unix:nbd") -> None:
        self.gateway = self.start(f"weft-nbd --target {self.nid} --export disk --listen {listen} "
                                  f"{self.fabric} {options}")
        assert self.gateway.stdout is not None
        greeting = self.gateway.stdout.readline().decode()
        if " ready on " not in greeting:
            self.fail(f"weft-nbd did not start: {self.finish(self.gateway).stderr}")
        self.servers.append(self.gateway)
        if not listen.startswith("unix:"):
            where = greeting.split()[4].rstrip(":")
            self.address = ("127.0.0.1", int(where.rpartition(":")[2]))
            self.uri = f"nbd://{where}/disk"

    def start_both(self, store: str = "ram:64m") -> None:
        self.start_gateway()
        self.start_target(store)

    def kill(self, process: Process) -> None:
        process.kill()
        process.wait()

    def connect(self) -> Client:
        self.clients.append(Client(self.address))
        return self.clients[-1]

    def attach(self, structured: bool = True) -> Client:
        return self.connect().greet().go(structured)

    def logged(self, text: str) -> list[str]:
        """The gateway's whole lines so far that have this text."""
        assert self.gateway.stderr is not None
        while select.select([self.gateway.stderr], [], [], 0)[0]:
            more = os.read(self.gateway.stderr.fileno(), 65536)
            self.assertTrue(more, f"weft-nbd has ended: {self.log.decode()}")
            self.log += more
        return [line for line in self.log.decode().split("\n")[:-1] if text in line]

    def mapped_bytes(self) -> bytes:
        """All shared memory that the gateway can read."""
        found = bytearray()
        with open(f"/proc/{self.gateway.pid}/mem", "rb", buffering=0) as memory:
            for line in Path(f"/proc/{self.gateway.pid}/maps").read_text().splitlines():
                if "memfd:" in line and line.split()[1].startswith("r"):
                    start, end = (int(text, 16) for text in line.split()[0].split("-"))
                    found += os.pread(memory.fileno(), end - start, start)
        return bytes(found)

    def counts(self) -> dict[str, int]:
        before = len(self.logged("counts:"))
        self.gateway.send_signal(signal.SIGUSR1)
        self.wait_until(lambda: len(self.logged("counts:")) > before, "it gives its counts")
        pairs = (word.split("=") for word in self.logged("counts:")[-1].split()[2:])
        return {name: int(value) for name, value in pairs}

    def await_counts(self, **expected: int) -> None:
        self.wait_until(lambda: self.counts().items() >= expected.items(), f"it has {expected}")

    def await_answers(self, more: int, client: Process) -> None:
        enough = self.counts()["answers"] + more
        self.wait_until(lambda: self.counts()["answers"] >= enough or client.poll() is not None,
                        "the target is answering")
        if client.returncode is not None:
            self.fail(f"the client ended early: {self.finish(client)}")

    def in_namespace(self, mount: str) -> tuple[str, ...]:
        """Return a command prefix that runs the target in a namespace with this mount."""
        wrapper = ("unshare", "--user", "--map-current-user", "--keep-caps", "--mount", "sh", "-c",
                   f'mount {mount} && exec "$@"', "sh")
        probe = subprocess.run([*wrapper, "true"], cwd=self.folder, capture_output=True, text=True,
                               timeout=WAIT_LIMIT_S, check=False)
        if probe.returncode != 0:
            self.skipTest(f"cannot mount in a user namespace: {' '.join(probe.stderr.split())}")
        return wrapper

    def start_tool(self, name: str, *arguments: str) -> Process:
        program = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
        if program is None:
            self.skipTest(f"{name} is missing; install {PACKAGES[name]}")
        process = subprocess.Popen([program, *arguments], cwd=self.folder, stdin=subprocess.DEVNULL,
                                   stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.addCleanup(stop, process)
        return process

    def tool(self, name: str, *arguments: str) -> str:
        finished = self.finish(self.start_tool(name, *arguments))
        self.assertEqual(finished.returncode, 0, finished)
        return finished.stdout

    def start_fio(self, options: str) -> Process:
        """Start fio with --thread, so that killing this one process ends all its jobs."""
        return self.start_tool("fio", "--name=job", "--thread", "--ioengine=nbd",
                               f"--uri={self.uri}", "--output-format=json", "--output=fio.json",
                               "--clocksource=clock_gettime", *options.split())

    def start_verifying_fio(self, options: str) -> Process:
        return self.start_fio("--rw=randwrite --bssplit=512/20:4k/40:20k/20:192k/15:1536k/5 "
                              f"--iodepth=16 --verify=crc32c --verify_fatal=1 {options}")

    def assert_verified(self, fio: Process) -> None:
        self.assert_succeeded(self.finish(fio))
        report = (self.folder / "fio.json").read_text()
        (job,) = json.loads(report[report.index("{"):])["jobs"]
        self.assertEqual(job["error"], 0)
        self.assertGreater(job["read"]["io_bytes"], 0)

    def check_copy_of_a_filesystem(self, megabytes: int, sources: Path = SOURCES) -> None:
        """Copy an ext4 image to the export, which must have this size, and compare them."""
        image = self.make_file("image", megabytes * MIB)
        self.tool("mke2fs", "-q", "-t", "ext4", "-b", "4096", "-d", str(sources), "image")
        self.tool("nbdcopy", "--flush", "image", self.uri)
        self.assertIn("identical", self.tool("qemu-img", "compare", "-f", "raw", "-F", "raw",
                                             str(image), self.uri))

    def check_unaligned_io(self, longest: int) -> None:
        end = 4097 + longest
        steps = [f"write -P 1 0 {end + 100}", f"write -P 2 4097 {longest}", "write -f -P 3 511 3",
                 "write -z 1001 77", "flush", "read -P 1 0 511", "read -P 3 511 3",
                 "read -P 1 514 487", "read -P 0 1001 77", "read -P 1 1078 3019",
                 f"read -P 2 4097 {longest}", f"read -P 1 {end} 100"]
        output = self.tool("qemu-io", "-f", "raw", *(f"-c{step}" for step in steps), self.uri)
        self.assertNotIn("failed", output)
        self.assertEqual(output.count("read "), 7, output)
