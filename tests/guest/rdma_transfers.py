"""Files between two processes over RDMA, byte for byte, in each exposure mode."""

import random

from harness import long, main
from rdma_case import MIB, NID, PORT, RdmaCase


class Transfers(RdmaCase):
    def move_files(self, exposure: str, op_in_pieces: str) -> None:
        seeded = random.Random(exposure)
        self.serve(f"--nid {NID} {PORT} --exposure {exposure}")
        for op in "put", "get":
            # A file's last message is shorter: 1 B, or the longest that needs no rendezvous.
            for length, layout in (
                    (40 * 3977 + 3976, "--size 3977"),
                    (3 * 1048575 + 1, "--size 1048575 --memory region --fragments 256"),
                    (1500000, f"--size {seeded.randrange(4096, MIB) | 1} --memory plain "
                              f"--fragments {1 if op == 'put' else 255}")):
                self.assert_arrives(seeded.randbytes(length),
                                    f"bw --op {op} --exposure {exposure} {layout}")
        # Either operation has the sink's side expose sixteen pieces at once.
        self.assert_arrives(seeded.randbytes(16 * MIB),
                            f"bw --op {op_in_pieces} --exposure {exposure} --size 16m")

    def test_windows(self) -> None:
        self.move_files("window", "put")

    @long
    def test_a_registration_for_each_transfer(self) -> None:
        self.move_files("register", "get")

    def test_bounce_buffers(self) -> None:
        self.move_files("bounce", "put")

    @long
    def test_the_pool_under_standing_keys(self) -> None:
        self.move_files("pool", "get")

    def test_an_empty_file(self) -> None:
        self.serve(f"--nid {NID} {PORT}")
        for op in "put", "get":
            self.assert_arrives(b"", f"bw --op {op} --size 1")

    @long
    def test_every_power_of_two_with_checksums_and_asleep(self) -> None:
        options = f"{PORT} --checksum --wait sleep"
        self.serve(f"--nid {NID} {options}")
        for op in "put", "get":
            results = self.measure(f"bw {NID} {options} --op {op} --all --iters 2 --verify")
            self.assertEqual({(r["iters"], r["verified"]) for r in results}, {(2, True)})


if __name__ == "__main__":
    main()
