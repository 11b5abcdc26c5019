"""The public headers, and every macro in them, compile as C++ without a warning."""

import re
import shutil
import subprocess
import unittest
from pathlib import Path

from harness import main

INCLUDE = Path(__file__).resolve().parents[2] / "include"
HEADERS = sorted(INCLUDE.glob("weft/*.h"))
STANDARDS = "c++11", "c++14", "c++17", "c++20", "c++2b"
WARNINGS = {
    "g++": "-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wsign-conversion -Wold-style-cast "
           "-Wuseless-cast -Wcast-qual -Wzero-as-null-pointer-constant -Wundef -Wredundant-decls "
           "-Wextra-semi -Weffc++",
    "clang++": "-Weverything -Wno-c++98-compat -Wno-c++98-compat-pedantic -Wno-padded",
}


def user_of_everything() -> str:
    """A program that evaluates each macro, and checks that each function has C linkage."""
    text = "".join(header.read_text() for header in HEADERS)
    constants = re.findall(r"^#define (WEFT_(?!API)\w+)[ \t]+\S", text, re.MULTILINE)
    declarations = re.findall(r"^WEFT_API [^(]*?(weft_\w+)\(", text, re.MULTILINE)
    assert len(constants) > 50 and len(declarations) > 50
    return "\n".join([
        *(f"#include <weft/{header.name}>" for header in HEADERS),
        *(f'static_assert(sizeof({name}) > 0, "");' for name in constants),
        'static_assert(WEFT_VERSION_NUMBER > WEFT_VERSION_OF(0, 1, 0), "");',
        # Declaring a function again with another linkage is an error.
        '#pragma GCC diagnostic ignored "-Wredundant-decls"',
        *(f'extern "C" decltype({name}) {name};' for name in declarations),
        # Types need no `struct`, and a lambda can be a callback.
        "int main() {",
        "  weft_engine_opts opts{};",
        "  opts.size = sizeof(opts);",
        "  opts.wait_mode = WEFT_WAIT_SLEEP;",
        "  opts.on_event = [](weft_worker *worker, const weft_event *event, void *) {",
        "    if (event->type == WEFT_EVENT_WAKE && (event->flags & WEFT_EVENT_FINAL))",
        "      weft_flush(worker);",
        "  };",
        "  return weft_engine_create(&opts, nullptr, nullptr);",
        "}", ""])


class Headers(unittest.TestCase):
    def assert_compiles(self, compiler: str, standard: str, source: str) -> None:
        finished = subprocess.run(
            [compiler, f"-std={standard}", *WARNINGS[compiler].split(), "-fsyntax-only",
             f"-I{INCLUDE}", "-x", "c++", "-"],
            input=source, capture_output=True, text=True, check=False)
        self.assertEqual((finished.returncode, finished.stderr), (0, ""), standard)

    def assert_clean(self, compiler: str) -> None:
        if not shutil.which(compiler):
            self.skipTest(f"{compiler} is not installed")
        for header in HEADERS:
            self.assert_compiles(compiler, STANDARDS[0], f"#include <weft/{header.name}>\n")
        for standard in STANDARDS:
            self.assert_compiles(compiler, standard, user_of_everything())

    def test_gcc_has_no_warning(self) -> None:
        self.assert_clean("g++")

    def test_clang_has_no_warning(self) -> None:
        self.assert_clean("clang++")


if __name__ == "__main__":
    main()
