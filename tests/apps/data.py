"""Files and patterns through PUT and GET, byte for byte."""

import itertools
import json
import random

from harness import BUILD, NID, Case, main

MIB = 1 << 20


class Data(Case):
    def setUp(self) -> None:
        super().setUp()
        self.serve()

    def assert_arrives(self, content: bytes, arguments: str) -> None:
        (self.folder / "in").write_bytes(content)
        (self.folder / "out").write_bytes(b"left from an earlier run")
        result = self.measure(f"{arguments} {NID} --data in --verify --output out")
        self.assertEqual((result["bytes"], result["iters"], result["errors"], result["verified"]),
                         (len(content), -(-len(content) // result["size"]), 0, True), arguments)
        self.assertTrue((self.folder / "out").read_bytes() == content, arguments)

    def test_a_real_file(self) -> None:
        content = (BUILD / "apps/weft-perf").read_bytes()
        for test, op in itertools.product(("lat --size 1k", "rate", "bw"), ("put", "get")):
            self.assert_arrives(content, f"{test} --op {op}")

    def test_an_empty_file_and_a_single_byte(self) -> None:
        for content, op in itertools.product((b"", b"x"), ("put", "get")):
            self.assert_arrives(content, f"bw --op {op}")
        self.assert_arrives(b"", "lat")

    def test_messages_that_go_in_pieces(self) -> None:
        content = random.Random(1).randbytes(20 * MIB + 3)
        for arguments in "bw --op put", "bw --op get", "lat --depth 3":
            self.assert_arrives(content, f"{arguments} --size {3 * MIB + 1}")

    def test_odd_sizes_in_every_kind_of_memory(self) -> None:
        seeded = random.Random(2)
        for op, memory, fragments in itertools.product(("put", "get"), ("pool", "region", "plain"),
                                                       (1, 256)):
            size = seeded.randrange(1 << seeded.randrange(4, 21)) | 1
            self.assert_arrives(seeded.randbytes(size * 9 + size // 2),
                                f"bw --op {op} --memory {memory} --fragments {fragments} "
                                f"--size {size} --credits {seeded.choice((2, 3, 255))}")

    def test_a_pattern_at_every_size(self) -> None:
        for op in "put", "get":
            results = self.measure(f"bw {NID} --op {op} --all --iters 3 --verify")
            self.assertEqual({(r["iters"], r["verified"]) for r in results}, {(3, True)})
        self.assertEqual(self.measure(f"rate {NID} --size 0 --iters 50 --verify")["iters"], 50)

    def test_new_bytes_in_messages_of_every_shape(self) -> None:
        shapes = (("--size 0", 0), ("--size 77 --fragments 256 --depth 1024", 77),
                  ("--size 20001 --credits 2 --depth 50 --memory plain", 20001),
                  ("--size 4k --rate 100k", 4096), (f"--size {2 * MIB + 1} --depth 3", 2 * MIB + 1))
        for test, op, (shape, size) in itertools.product(("lat", "bw"), ("put", "get"), shapes):
            with self.subTest(f"{test} {op} {shape}"):
                self.assert_has(self.measure(f"{test} {NID} --op {op} {shape} --iters 100"),
                                iters=100, bytes=100 * size, errors=0, pattern="new")

    def test_a_pipe(self) -> None:
        content = random.Random(3).randbytes(MIB + 1)
        client = self.start(f"weft-perf bw {NID} --data /dev/stdin --output out")
        self.assertIn(f"{MIB + 1} bytes verified",
                      self.assert_succeeded(self.finish(client, content)))
        self.assertTrue((self.folder / "out").read_bytes() == content)

    def test_verify_finds_a_misplaced_message(self) -> None:
        self.programs = BUILD / "tests/apps"
        for arguments in "bw --op put", "bw --op get", "lat":
            finished = self.execute(
                f"weft-perf-faulty {arguments} {NID} --size 4097 --iters 5 --verify --json")
            self.assert_failed(finished, 1, "verification failed: byte [0-9]+, in message [12],")
            result = json.loads(finished.stdout)
            self.assertFalse(result["verified"])
            self.assertGreater(result["errors"], 0)

    def test_files_are_checked_before_anything_is_written(self) -> None:
        (self.folder / "in").write_bytes(b"precious")
        (self.folder / "link").symlink_to("in")
        for arguments, cause in (("--data missing --output in", "No such file"),
                                 ("--data . --output in", "Is a directory"),
                                 ("--data in --output link", "would overwrite --data"),
                                 ("--data in --plot in", "would overwrite --data"),
                                 ("--data in --output new --plot ./new", "overwrite --output"),
                                 ("--data in --output /dev/stdout", "overwrite standard output"),
                                 ("--data in --output missing/out", "No such file"),
                                 ("--data /dev/stdin --all", "name a regular file"),
                                 ("--plot .", "Is a directory")):
            finished = self.execute(f"weft-perf bw {NID} {arguments}")
            self.assert_failed(finished, 1, cause)
            self.assertEqual(finished.stdout, "")
        self.assertEqual({path.name for path in self.folder.iterdir()}, {"in", "link", "run"})
        self.assertEqual((self.folder / "in").read_bytes(), b"precious")

    def test_a_full_disk(self) -> None:
        (self.folder / "in").write_bytes(b"x")
        for option in "--output", "--plot":
            self.assert_failed(self.execute(f"weft-perf bw {NID} --data in {option} /dev/full"), 1,
                               f"cannot write {option} .*No space")


if __name__ == "__main__":
    main()
