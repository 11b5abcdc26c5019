#!/usr/bin/env python3
"""Take an example out of a manual, or run it and compare its output with the manual's.

example.py extract MANUAL NUMBER SOURCE
example.py run MANUAL NUMBER PROGRAM
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path


def block(manual: str, language: str, number: int) -> str:
    text = Path(manual).read_text(encoding="utf-8")
    blocks: list[str] = re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return blocks[number - 1]


def run(program: str, expected: str) -> None:
    # Not under TMPDIR, which may be too long for a socket's address.
    with tempfile.TemporaryDirectory(prefix="weft-test-", dir="/tmp") as folder:
        environment = {**os.environ, "WEFT_RUNTIME_DIR": folder}
        printed = subprocess.check_output([program], env=environment, text=True, timeout=60)
    if printed != expected:
        sys.exit(f"the example printed {printed!r}, but the manual shows {expected!r}")


def main(action: str, manual: str, number: str, path: str) -> None:
    if action == "extract":
        Path(path).write_text(block(manual, "c", int(number)), encoding="utf-8")
    else:
        run(path, block(manual, "text", int(number)))


if __name__ == "__main__":
    main(*sys.argv[1:])
