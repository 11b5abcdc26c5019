"""Runs a command in a guest that is cabled to a second one, which has the Lustre folder.

    lustre_guests.py FOLDER COMMAND...
"""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from lustre_agent import KERNEL_HOST, MODULES, TOOLS, WEFT_HOST

HERE = Path(__file__).resolve().parent
BOOT = HERE.parent / "guest/boot"


def check_folder(folder: Path) -> None:
    missing = [name for name in (*(f"{module}.ko" for module in MODULES), *TOOLS)
               if not (folder / name).is_file()]
    if missing:
        sys.exit(f"lustre: {folder} lacks {', '.join(missing)}; see docs/lustre.md")


def boot(guests: ExitStack, cable: socket.socket, host: int, arguments: list[str],
         quiet: bool) -> subprocess.Popen[bytes]:
    with cable:
        guest = guests.enter_context(subprocess.Popen(
            [str(BOOT), "--link", str(cable.fileno()), str(host), *arguments],
            pass_fds=[cable.fileno()], stdin=subprocess.DEVNULL if quiet else None,
            stdout=sys.stderr if quiet else None))
    guests.callback(guest.terminate)
    return guest


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).resolve()
    check_folder(folder)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    near, far = socket.socketpair()
    with ExitStack() as guests:
        boot(guests, far, KERNEL_HOST,
             ["--share", str(folder), "python3", "-B", str(HERE / "lustre_agent.py")], quiet=True)
        weft = boot(guests, near, WEFT_HOST, sys.argv[2:], quiet=False)
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
        if weft.poll() is None:
            sys.exit("lustre: the guest with Lustre stopped first")
        sys.exit(weft.wait())


if __name__ == "__main__":
    main()
