"""Where processes find each other, and what happens when a cleaner deletes that folder."""

import os
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

from harness import NID, Case, Process, main

# The tests of the default folders run as this user, in namespaces with a /run of their own.
USER = 1_000_000 + int(os.environ.setdefault("WEFT_TEST_FIRST_PID", str(os.getpid())))
UNSHARE = ["unshare", "--user", f"--map-user={USER}", f"--map-group={USER}", "--mount", "--keep-caps"]
MOUNT_RUN = ["mount", "--no-mtab", "-t", "tmpfs", "none", "/run"]
isolated = unittest.skipUnless(os.geteuid() == USER, "this user cannot make a user namespace")


class FolderCase(Case):
    def assert_reachable(self) -> None:
        self.assert_succeeded(self.execute(f"weftctl ping {NID}"))
        self.assertIn(NID, self.assert_succeeded(self.execute("weftctl net show")))

    def await_sockets(self, folder: Path, server: Process) -> None:
        names = [NID, f"{server.pid}.0.control"]
        self.wait_until(lambda: all((folder / name).exists() for name in names), "sockets exist")

    def read_log_until(self, server: Process, text: str) -> None:
        assert server.stderr is not None
        self.assertTrue(any(text in line.decode() for line in server.stderr), text)


class Cleaner(FolderCase):
    def test_deleted_sockets_are_made_again(self) -> None:
        server = self.serve()
        for socket in list(self.runtime.iterdir()):
            socket.unlink()
        self.await_sockets(self.runtime, server)
        self.assert_reachable()
        self.read_log_until(server, f"the socket {NID} was deleted")

    def test_a_deleted_folder_is_made_again(self) -> None:
        server = self.serve()
        self.runtime.rename(self.folder / "deleted")
        self.await_sockets(self.runtime, server)
        self.assert_reachable()

    def test_a_deleted_parent_folder_is_made_again(self) -> None:
        self.runtime.mkdir()
        self.environment["WEFT_RUNTIME_DIR"] = str(self.runtime / "below")
        server = self.serve()
        self.runtime.rename(self.folder / "deleted")
        self.await_sockets(self.runtime / "below", server)
        self.assert_reachable()
        self.runtime /= "below"

    def test_a_process_that_took_the_name_meanwhile_keeps_it(self) -> None:
        first = self.serve()
        self.environment["WEFT_RUNTIME_DIR"] = str(self.folder / "other")
        self.serve()
        os.link(self.folder / "other" / NID, self.folder / NID)
        (self.folder / NID).rename(self.runtime / NID)
        self.read_log_until(first, "another process has taken its name")
        first.terminate()
        self.assert_succeeded(self.finish(first))
        self.environment["WEFT_RUNTIME_DIR"] = str(self.runtime)
        self.assert_succeeded(self.execute(f"weftctl ping {NID}"))
        (self.runtime / NID).unlink()


@isolated
class Defaults(FolderCase):
    def setUp(self) -> None:
        super().setUp()
        self.fallback = Path(f"/tmp/weft-{USER}")
        self.session = Path(f"/run/user/{USER}")
        self.session.mkdir(0o700, parents=True)
        for folder in (self.fallback, self.session):
            self.addCleanup(shutil.rmtree, folder, ignore_errors=True)
        del self.environment["WEFT_RUNTIME_DIR"]
        self.environment["RUNTIME_DIRECTORY"] = str(self.folder)  # for DPDK's own files

    def as_login_shell(self) -> None:
        self.environment["XDG_RUNTIME_DIR"] = str(self.session)

    def as_service(self) -> None:
        self.environment.pop("XDG_RUNTIME_DIR", None)

    def test_a_service_finds_what_a_login_shell_started(self) -> None:
        self.as_login_shell()
        self.await_sockets(self.session / "weft", self.serve())
        self.assertFalse(self.fallback.exists())
        self.as_service()
        self.assert_reachable()
        self.assert_failed(self.execute(f"weftd --nid {NID}"), 1, "already in use")

    def test_a_login_shell_finds_a_service(self) -> None:
        self.as_service()
        self.await_sockets(self.fallback, self.serve())
        self.as_login_shell()
        self.assert_reachable()
        self.assert_failed(self.execute(f"weftd --nid {NID}"), 1, "already in use")

    def test_other_spellings_of_the_session_folder(self) -> None:
        (self.folder / "link").symlink_to(self.session)
        for spelling in f"{self.session}/", str(self.folder / "link"):
            self.environment["XDG_RUNTIME_DIR"] = spelling
            server = self.serve()
            self.assert_reachable()
            server.terminate()
            self.assert_succeeded(self.finish(server))

    def test_a_server_outlives_the_session_that_started_it(self) -> None:
        self.as_login_shell()
        server = self.serve()
        self.session.rename("/run/deleted")
        self.await_sockets(self.fallback, server)
        self.assert_reachable()

    def test_a_session_folder_that_is_too_long_for_a_socket_is_passed_over(self) -> None:
        self.session /= "x" * 80
        self.session.mkdir(0o700)
        self.as_login_shell()
        self.await_sockets(self.fallback, self.serve())

    def test_a_folder_that_others_can_write_is_not_searched(self) -> None:
        self.as_service()
        self.serve()
        self.fallback.chmod(0o777)
        self.as_login_shell()
        self.assert_failed(self.execute("weftctl net show"), 1, f"runs in {self.session}/weft;")
        self.assertEqual(self.execute(f"weftctl ping {NID} --timeout 300ms").returncode, 1)


if __name__ == "__main__":
    if os.geteuid() == USER:
        subprocess.run(MOUNT_RUN, check=True)
    elif subprocess.run([*UNSHARE, *MOUNT_RUN], check=False, capture_output=True).returncode == 0:
        os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, "-B", *sys.argv])
    main()
