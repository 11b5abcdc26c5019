"""Real file systems on loop devices, to export from and to break."""

import fcntl
import os
import shutil
import signal
import struct
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import WAIT_LIMIT_S
from nbd_case import GatewayCase
from nbd_raw import MIB

# The shutdown ioctl of ext4 and XFS. With this flag, it drops unwritten data and journal.
IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2
IOC_FREEZE, IOC_THAW = 0xC0045877, 0xC0045878
TOOL_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def enter_mount_namespace() -> None:
    """Re-execute this program in a new mount namespace, so that no mount outlives it."""
    if "WEFT_OWN_MOUNTS" not in os.environ and subprocess.run(
            ["unshare", "--mount", "true"], stderr=subprocess.DEVNULL, check=False).returncode == 0:
        os.environ["WEFT_OWN_MOUNTS"] = "1"
        os.execvp("unshare", ["unshare", "--mount", sys.executable, "-B", *sys.argv])


def attempt(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, env={**os.environ, "PATH": TOOL_PATH}, capture_output=True,
                          text=True, timeout=WAIT_LIMIT_S, check=False)


def control(folder: Path, request: int, flags: int = 0) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.ioctl(fd, request, struct.pack("I", flags))
    finally:
        os.close(fd)


class DiskCase(GatewayCase):
    def setUp(self) -> None:
        super().setUp()
        self.mounted = self.folder / "mounted"
        self.disk = self.mounted / "disk"

    def tearDown(self) -> None:
        """A target that a test has killed for good leaves its socket behind."""
        if hasattr(self, "target") and self.target.returncode == -signal.SIGKILL:
            (self.runtime / self.nid).unlink(missing_ok=True)
        super().tearDown()

    def shell(self, *command: str | Path) -> str:
        return self.assert_succeeded(attempt(*command)).strip()

    def need_root(self) -> None:
        if "WEFT_OWN_MOUNTS" not in os.environ or attempt("losetup", "--find").returncode != 0:
            self.skipTest("it needs root and loop devices")

    def attach_loop(self, backing: Path) -> str:
        """Return a loop device that is detached once the test and the target have closed it."""
        self.need_root()
        device = self.shell("losetup", "--find", "--show", backing)
        self.addCleanup(os.close, os.open(device, os.O_RDONLY))
        self.shell("losetup", "--detach", device)
        return device

    def make_mount_point(self) -> None:
        self.need_root()
        self.mounted.mkdir()
        self.addCleanup(attempt, "umount", "--lazy", self.mounted)

    def make_filesystem(self, kind: str = "ext4", disk_bytes: int = 16 * MIB) -> None:
        """Mount a new file system that holds the synced file `self.disk`."""
        self.make_mount_point()
        if shutil.which(f"mkfs.{kind}", path=TOOL_PATH) is None:
            self.skipTest(f"mkfs.{kind} is missing")
        self.image = self.make_file("image", (320 if kind == "xfs" else 64) * MIB)
        self.shell(f"mkfs.{kind}", "-q", *(("-b", "4096") if kind == "ext4" else ()), self.image)
        if attempt("mount", "-o", "loop", self.image, self.mounted).returncode != 0:
            self.skipTest(f"this kernel cannot mount {kind}")
        self.make_file("mounted/disk", disk_bytes)
        self.shell("sync", "--file-system", self.disk)

    def unmount(self) -> None:
        """The kernel may hold a killed target's file for a moment."""
        self.wait_until(lambda: attempt("umount", self.mounted).returncode == 0, "it unmounts")

    def shut_down_filesystem(self) -> None:
        control(self.mounted, IOC_SHUTDOWN, NO_LOG_FLUSH)

    def remount(self) -> None:
        self.unmount()
        self.shell("mount", "-o", "loop", self.image, self.mounted)

    def cut_power(self) -> None:
        """End the target, and lose all that it has not synced."""
        self.shut_down_filesystem()
        self.kill(self.target)
        self.remount()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        control(self.mounted, IOC_FREEZE)
        try:
            yield
        finally:
            control(self.mounted, IOC_THAW)

    def stored(self, offset: int, length: int) -> bytes:
        with self.disk.open("rb") as file:
            return os.pread(file.fileno(), length, offset)
