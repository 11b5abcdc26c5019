"""Runs the transcripts of examples/README.md and the first transcript of each guide, and compares
the programs' output with what the pages show."""

import re
import shlex

from harness import BUILD, CORES, Case, main
from pages import TREE, blocks

TRANSCRIPTS = blocks("examples/README.md", "console")


def steps_of(transcript: str) -> list[tuple[str, str]]:
    """Each command of a transcript, with the output that follows it."""
    return re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", transcript, re.MULTILINE)


class Examples(Case):
    def setUp(self) -> None:
        super().setUp()
        self.programs = BUILD / "examples"

    def replay(self, program: str) -> None:
        """Runs the transcript that has this program. A server's lines begin with "server:"."""
        transcript, = (text for text in TRANSCRIPTS if f"$ ./{program}" in text)
        for command, output in steps_of(transcript):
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

    def test_bursts(self) -> None:
        self.replay("burst_sender")

    def test_bulk_write(self) -> None:
        self.replay("bulk_write")

    def test_rpc_in_an_epoll_loop(self) -> None:
        self.replay("rpc_client")

    def test_rpc_on_dpdk_lcores(self) -> None:
        self.replay("dpdk_lcores")

    def test_every_example_has_a_transcript(self) -> None:
        self.assertEqual(set(re.findall(r"^\$ \./(\w+)", "".join(TRANSCRIPTS), re.MULTILINE)),
                         {source.stem for source in TREE.glob("examples/*.c")})


class Guides(Case):
    def first_steps(self, page: str) -> list[tuple[str, str]]:
        return steps_of(blocks(page, "console")[0])

    def test_the_guide_to_measuring_starts_with_a_command_that_works(self) -> None:
        (command, shown), = self.first_steps("docs/measuring.md")
        printed = self.assert_succeeded(self.execute(command))
        # The title and the figures depend on the host, but the column headings do not.
        self.assertEqual(printed.splitlines()[1:-1], shown.splitlines()[1:-1])
        self.assertEqual(printed.partition("(")[0], shown.partition("(")[0])

    def test_the_guide_to_operating_starts_with_commands_that_work(self) -> None:
        (server, ready), (command, shown), _ = self.first_steps("docs/operating.md")
        self.serve(server.removeprefix("weftd").removesuffix("&"))
        # The page size at the end of the line depends on the host.
        self.assertEqual(self.greeting.rpartition(",")[0], ready.rpartition(",")[0])
        self.assertEqual(self.assert_succeeded(self.execute(command)), shown)

    def test_the_guide_to_embedding_starts_with_a_tested_transcript(self) -> None:
        self.assertIn(blocks("docs/embedding.md", "console")[0], TRANSCRIPTS)


if __name__ == "__main__":
    main()
