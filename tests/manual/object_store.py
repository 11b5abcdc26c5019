"""The example object store works as its guide says, and goes on when its servers fail."""

import os
import random
import re
import signal
import subprocess
import time

from harness import BUILD, WAIT_LIMIT_S, Case, Process, free_port, main
from pages import blocks

MIB = 1 << 20


class Store(Case):
    def setUp(self) -> None:
        super().setUp()
        self.programs = BUILD / "examples"
        self.nids: list[str] = []
        self.contents: dict[str, bytes] = {}

    def start_server(self, folder: str, nid: str = "127.0.0.1:0@tcp") -> Process:
        server = self.start(["store_server", nid, folder])
        assert server.stdout is not None
        self.nids.append(server.stdout.readline().decode().split()[-1])
        return server

    def start_store(self) -> list[Process]:
        servers = [self.start_server(folder) for folder in ("one", "two", "three")]
        self.client = self.start(["store_client", *self.nids])
        return servers

    def tell(self, command: str) -> None:
        assert self.client.stdin is not None
        self.client.stdin.write(f"{command}\n".encode())
        self.client.stdin.flush()

    def answer(self) -> str:
        """The lines about failed servers, and then the line with the command's result."""
        assert self.client.stdout is not None
        text = ""
        while (line := self.client.stdout.readline().decode()).startswith(" "):
            text += line
        return text + line

    def start_put(self, name: str, length: int) -> None:
        block = random.Random(f"{name} {length}").randbytes(min(length, MIB + 7))
        self.contents[name] = (block * (length // MIB + 1))[:length]
        (self.folder / "in").write_bytes(self.contents[name])
        self.tell(f"put {name} in")

    def put(self, name: str, length: int, copies: int) -> str:
        self.start_put(name, length)
        answer = self.answer()
        self.assertIn(f"put {name}: {length} bytes, on {copies} of 3 servers", answer)
        return answer

    def assert_reads_back(self, name: str) -> None:
        self.tell(f"get {name} out")
        self.assertIn(f"get {name}: {len(self.contents[name])} bytes", self.answer())
        self.assertTrue((self.folder / "out").read_bytes() == self.contents[name], name)

    def test_objects_from_0_bytes_to_256_mib_read_back(self) -> None:
        self.start_store()
        for length in 0, 1, 4096, 4097, MIB, 5 * MIB + 3, 256 * MIB:
            self.put("object", length, 3)
            self.assert_reads_back("object")
        os.truncate(self.folder / "in", 256 * MIB + 1)
        self.tell("put object in")
        self.assertIn("at most 256 MiB", self.answer())

    def test_the_third_server_carries_on_when_one_is_killed_and_one_frozen(self) -> None:
        killed, frozen, _ = self.start_store()
        lengths = random.Random(1).choices((0, 100, 70000, 3 * MIB), k=60)
        for number, length in enumerate(lengths[:10]):
            self.put(f"early{number}", length, 3)

        # Both faults come in the middle of a long write.
        self.start_put("long", 128 * MIB)
        self.wait_until(lambda: all(list((self.folder / name).glob(".new-*")) for name in ("one", "two")),
                        "the write has begun")
        killed.kill()
        frozen.send_signal(signal.SIGSTOP)
        self.assertRegex(self.answer(), "put long: .* on [123] of 3")

        # If each of these waited for the frozen server, they would take 100 s.
        deadline = time.monotonic() + WAIT_LIMIT_S
        for number, length in enumerate(lengths[10:]):
            failures = self.put(f"early{number}", length, 1)
            self.assertEqual(sorted(re.findall(r"^  (\S+): ", failures, re.MULTILINE)), sorted(self.nids[:2]))
        self.assertLess(time.monotonic(), deadline)
        for name in self.contents:
            self.assert_reads_back(name)

        # The two come back with older versions of the first objects.
        frozen.send_signal(signal.SIGCONT)
        killed.wait()
        self.start_server("one", self.nids[0])

        def all_are_back() -> bool:
            self.start_put("last", 9)
            return "on 3 of 3" in self.answer()

        self.wait_until(all_are_back, "all three servers store objects")
        for name in self.contents:
            self.assert_reads_back(name)

    def test_the_transcript_of_the_guide(self) -> None:
        ports = {f"700{number}": str(free_port()) for number in (1, 2, 3)}
        text = blocks("docs/storage-service.md", "console")[0].replace("700{1,2,3}", "{7001,7002,7003}")
        lines = re.sub("700[123]", lambda port: ports[port[0]], text).splitlines()
        for program in "store_server", "store_client":
            (self.folder / program).symlink_to(self.programs.resolve() / program)
        script = "trap 'kill $(jobs -p) 2>/dev/null' EXIT\n"
        for command in (line[2:] for line in lines if line.startswith("$ ")):
            # A person would wait for a server's ready line, and for the end of a killed one.
            if command.endswith("&"):
                command = f"mkfifo ready; {command[:-1]} >ready & head -1 ready; rm ready"
            script += f"{command} || exit\n" + ("wait %1 2>/dev/null\n" if "-KILL" in command else "")
        done = subprocess.run(["bash", "-c", script + "wait"], cwd=self.folder, env=self.environment,
                              capture_output=True, text=True, timeout=WAIT_LIMIT_S, check=False)
        self.assertEqual(self.assert_succeeded(done).splitlines(),
                         [line for line in lines if not line.startswith("$ ")])


if __name__ == "__main__":
    main()
