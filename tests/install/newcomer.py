"""A user without root who clones the repository, and builds and installs weft from the clone."""

import os
import subprocess
import tempfile
from functools import cached_property
from pathlib import Path

from pages import TREE

NOBODY = 65534
AS_USER = (["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
           if os.geteuid() == 0 else [])


class Newcomer:
    """Each build is made once, and unoptimised because an optimised build takes minutes."""

    def __init__(self) -> None:
        self.scratch = tempfile.TemporaryDirectory(prefix="weft-")
        self.home = Path(self.scratch.name)
        self.environment = {"PATH": "/usr/bin:/bin", "HOME": str(self.home), "CC": "cc"}
        self.give(self.home)

    def give(self, folder: Path) -> None:
        folder.chmod(0o755)
        if AS_USER:
            subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", folder], check=True)

    def shell(self, script: str, folder: Path | None = None, **variables: str) -> str:
        done = subprocess.run([*AS_USER, "bash", "-euo", "pipefail", "-c", script], text=True,
                              cwd=folder or self.home, env=self.environment | variables,
                              stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode != 0:
            raise AssertionError(f"{script}\n{done.stdout}{done.stderr}")
        return done.stdout

    @cached_property
    def url(self) -> str:
        """The URL of a repository that holds the working tree, uncommitted changes included."""
        origin = self.home / "origin.git"
        git = ["git", f"--git-dir={origin}", f"--work-tree={TREE}",
               "-c", "user.name=weft", "-c", "user.email=weft@example.invalid"]
        for command in (["git", "init", "-q", "--bare", "-b", "main", str(origin)],
                        [*git, "add", "--all"], [*git, "commit", "-q", "-m", "Snapshot"]):
            subprocess.run(command, check=True, cwd=TREE, env=self.environment)
        self.give(origin)
        return origin.as_uri()

    @cached_property
    def clone(self) -> Path:
        self.shell(f"git clone {self.url} weft")
        return self.home / "weft"

    @cached_property
    def packages(self) -> list[Path]:
        self.shell("./dev package", self.clone, DEB_BUILD_OPTIONS="noopt nostrip")
        return sorted(self.clone.glob("build-packages/*.deb"))

    @cached_property
    def prefix(self) -> Path:
        self.shell("""
            meson setup build --prefix ~/prefix --libdir lib -Dtests=disabled \\
                --buildtype plain -Ddebug=false -Db_lto=false
            meson install -C build
            rm -r build""", self.clone)
        return self.home / "prefix"
