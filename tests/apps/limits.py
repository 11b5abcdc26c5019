"""Few descriptors, no privileges, and hugepages or none."""

import os
import re
import shutil
from pathlib import Path

from harness import BUILD, CORES, NID, Case, main

NOBODY = 65534
SMALL_PAGE = os.sysconf("SC_PAGE_SIZE")


def free_hugepages() -> int:
    counts = dict(re.findall(r"HugePages_(\w+): +(\d+)", Path("/proc/meminfo").read_text()))
    return int(counts.get("Free", 0)) - int(counts.get("Rsvd", 0))


class Limits(Case):
    def become_nobody(self) -> None:
        """Run later commands as nobody, from copies, since that user may not read the build."""
        for path in BUILD / "apps/weftd", BUILD / "apps/weft-perf", BUILD / "libweft.so.1":
            shutil.copy(path, self.folder)
        os.chown(self.folder, NOBODY, NOBODY)
        self.programs = self.folder
        self.environment["LD_LIBRARY_PATH"] = str(self.folder)
        # A coverage build complains on standard error when it cannot write its counts.
        self.environment["GCOV_PREFIX"] = str(self.folder)
        self.launcher = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]

    def test_weftd_serves_under_64_descriptors(self) -> None:
        self.launcher = ["prlimit", "--nofile=64"]
        self.serve(f"-l {','.join(map(str, CORES[:2]))} -- --nid {NID}")
        clients = [self.start(f"weft-perf bw {NID} --op {op} --size {size} --iters 20 --verify")
                   for op in ("put", "get") for size in ("8", "64k", "3m")]
        for client in clients:
            self.assert_succeeded(self.finish(client))
        self.assertEqual(len(self.measure(f"bw {NID} --all --iters 2 --verify")), 23)

    def test_too_few_descriptors_get_one_line(self) -> None:
        for limit in 8, 12, 16, 20:
            self.launcher = ["prlimit", f"--nofile={limit}"]
            finished = self.execute("weft-perf lat --local shm --iters 5")
            if limit == 8 or finished.returncode != 0:
                self.assert_failed(finished, 1, "ulimit")

    def test_a_server_without_memory_says_why_and_serves_on(self) -> None:
        self.launcher = ["prlimit", f"--fsize={128 << 20}"]
        self.serve()
        self.assert_failed(self.execute(f"weft-perf bw {NID} --size 256m --iters 1"), 1,
                           "no memory for this run: .*too large")
        self.assertTrue(self.measure(f"bw {NID} --iters 5 --verify")["verified"])

    def test_closed_streams_are_not_reused(self) -> None:
        self.launcher = ["sh", "-c", 'exec "$@" <&- >&-', "sh"]
        server = self.start("weftd")
        self.servers.append(server)
        self.wait_until((self.runtime / "1@shm").exists, "weftd listens")
        self.assertEqual({os.readlink(f"/proc/{server.pid}/fd/{fd}") for fd in (0, 1)},
                         {"/dev/null"})

    def test_without_root(self) -> None:
        if os.geteuid() == 0:
            self.become_nobody()
        self.serve(f"-l {CORES[0]} -- --nid {NID}")
        for target in NID, "--local shm":
            self.assertTrue(self.measure(f"bw {target} --iters 5 --verify")["verified"])

    def test_another_user_needs_any_user_on_both_sides(self) -> None:
        if os.geteuid() != 0:
            self.skipTest("needs root, to be two users")
        self.runtime.mkdir(0o755)
        self.serve(f"--nid {NID} --any-user")
        self.serve("--nid 8@shm")
        self.become_nobody()
        self.assertTrue(self.measure(f"bw {NID} --iters 5 --verify --any-user")["verified"])
        for arguments in NID, "8@shm --any-user":
            self.assert_failed(self.execute(f"weft-perf bw {arguments}"), 1, "user")

    def test_one_line_of_advice_exactly_when_pages_are_small(self) -> None:
        finished = self.execute("weft-perf bw --local shm --all --iters 1")
        small = f"{SMALL_PAGE // 1024} KiB pages" in self.assert_succeeded(finished)
        self.assertEqual(len(re.findall(r"sysctl vm\.nr_hugepages=\d+\n", finished.stderr)), small)

    def test_small_pages_by_choice_get_no_advice(self) -> None:
        for arguments in "--no-huge -- bw", "bw --hugepages never":
            finished = self.execute(f"weft-perf {arguments} --local shm --iters 5")
            self.assertIn(f"{SMALL_PAGE // 1024} KiB pages", self.assert_succeeded(finished))
            self.assertEqual(finished.stderr, "")

    def test_required_hugepages_that_are_missing(self) -> None:
        if free_hugepages() > 0:
            self.skipTest("this machine has free hugepages")
        for command in "weftd", "weft-perf bw --local shm":
            self.assert_failed(self.execute(f"{command} --hugepages require"), 1, "nr_hugepages")

    def test_hugepages_are_used_and_given_back_after_a_kill(self) -> None:
        before = free_hugepages()
        if before < 64:
            self.skipTest("needs 64 free hugepages: sysctl vm.nr_hugepages=256")
        if os.geteuid() == 0:
            self.become_nobody()
        self.assert_failed(self.execute(f"weft-perf -m {before * 3 // 2} -- bw --local shm"), 1,
                           "MiB of hugepages")
        server = self.serve()
        self.assertGreater(self.measure(f"bw {NID} --iters 5 --verify")["page_size"], SMALL_PAGE)
        client = self.start(f"weft-perf bw {NID} --duration 1h")
        self.await_traffic(server.pid)
        self.assertLess(free_hugepages(), before)
        for process in server, client:
            process.kill()
            process.wait()
        self.wait_until(lambda: free_hugepages() >= before, "the hugepages are free again")
        (self.runtime / NID).unlink()


if __name__ == "__main__":
    main()
