#!/usr/bin/env python3
"""The headers, the version script, the library and Debian's list name the same interface."""

import re
import subprocess
import sys
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HEADERS = "".join(path.read_text() for path in (ROOT / "include/weft").glob("*.h"))
FUNCTIONS = set(re.findall(r"^WEFT_API [^(]*?(weft_\w+)\(", HEADERS, re.MULTILINE))
SCRIPT = (ROOT / "engine/weft.map").read_text()


class Symbols(unittest.TestCase):
    def test_the_script_lists_each_function_by_name(self) -> None:
        self.assertCountEqual(re.findall(r"(weft_\S+);", SCRIPT), FUNCTIONS)

    def test_the_library_exports_each_with_a_version(self) -> None:
        listing = subprocess.check_output(["nm", "-D", "--defined-only", sys.argv[1]], text=True)
        self.assertCountEqual(re.findall(r" T (\w+)@@WEFT_", listing), FUNCTIONS)
        self.assertEqual([line for line in listing.splitlines()
                          if not re.search(r" T \w+@@WEFT_| A WEFT_", line)], [])

    def test_debian_lists_each_version(self) -> None:
        listed = (ROOT / "debian/libweft1.symbols").read_text()
        self.assertEqual(re.findall(r"\(symver\)(\S+)", listed), re.findall(r"(\S+) \{", SCRIPT))

    def test_no_function_hides_a_type_from_cpp(self) -> None:
        self.assertFalse(FUNCTIONS & set(re.findall(r"(?:struct|enum) (weft_\w+)", HEADERS)))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
