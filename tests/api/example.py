#!/usr/bin/env python3
"""Take the example out of the manual, or run it and compare its output with the manual's.

example.py extract MANUAL SOURCE
example.py run MANUAL PROGRAM
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path


def only_block(manual: str, language: str) -> str:
    text = Path(manual).read_text(encoding="utf-8")
    blocks: list[str] = re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    if len(blocks) != 1:
        sys.exit(f"{manual} has {len(blocks)} blocks marked {language}; it must have one")
    return blocks[0]


def run(program: str, expected: str) -> None:
    # Not under TMPDIR, which may be too long for a socket's address.
    with tempfile.TemporaryDirectory(prefix="weft-test-", dir="/tmp") as folder:
        environment = {**os.environ, "WEFT_RUNTIME_DIR": folder}
        printed = subprocess.check_output([program], env=environment, text=True, timeout=60)
    if printed != expected:
        sys.exit(f"the example printed {printed!r}, but the manual shows {expected!r}")


def main(action: str, manual: str, path: str) -> None:
    if action == "extract":
        Path(path).write_text(only_block(manual, "c"), encoding="utf-8")
    else:
        run(path, only_block(manual, "text"))


if __name__ == "__main__":
    main(*sys.argv[1:])
