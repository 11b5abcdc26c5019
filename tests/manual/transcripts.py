"""Runs the console transcripts of examples/README.md, and compares the programs' output."""

import re
import shlex

from harness import BUILD, CORES, Case, main
from pages import TREE, blocks

TRANSCRIPTS = blocks("examples/README.md", "console")


class Examples(Case):
    def setUp(self) -> None:
        super().setUp()
        self.programs = BUILD / "examples"

    def replay(self, program: str) -> None:
        """Runs the transcript that has this program. A server's lines begin with "server:"."""
        transcript, = (text for text in TRANSCRIPTS if f"$ ./{program}" in text)
        for command, output in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", transcript, re.MULTILINE):
            # The page names CPU 0, which this process may not be allowed to use.
            words = shlex.split(re.sub(r"@0\b", f"@{CORES[0]}", command))
            lines = output.splitlines()
            from_server = [line for line in lines if line.startswith("server:")]
            if words[0] == "kill":
                self.servers[0].terminate()
                self.assertEqual(self.assert_succeeded(self.finish(self.servers[0])), "")
            elif words[-1] == "&":
                self.servers.append(self.start(words[:-1]))
            else:
                self.assertEqual(self.assert_succeeded(self.execute(words)).splitlines(),
                                 [line for line in lines if line not in from_server])
            # Calls that are open together may run in any order.
            self.assertCountEqual([self.server_line() for _ in from_server], from_server)

    def server_line(self) -> str:
        output = self.servers[0].stdout
        assert output is not None
        return output.readline().decode().rstrip("\n")

    def test_put_and_get(self) -> None:
        self.replay("put_get_client")

    def test_bulk_write(self) -> None:
        self.replay("bulk_write")

    def test_rpc_in_an_epoll_loop(self) -> None:
        self.replay("rpc_client")

    def test_rpc_on_dpdk_lcores(self) -> None:
        self.replay("dpdk_lcores")

    def test_every_example_has_a_transcript(self) -> None:
        self.assertEqual(set(re.findall(r"^\$ \./(\w+)", "".join(TRANSCRIPTS), re.MULTILINE)),
                         {source.stem for source in TREE.glob("examples/*.c")})


if __name__ == "__main__":
    main()
