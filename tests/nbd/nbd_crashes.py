"""A client writes numbered blocks and flushes at random, while its target crashes and stalls.

WEFT_CRASH_SEED and WEFT_CRASH_ROUNDS choose another run.
"""

import os
import random
import select
import struct
import sys
import time

import nbd_raw as nbd
from harness import main
from nbd_disks import DiskCase, enter_mount_namespace

SEED = int(os.environ.get("WEFT_CRASH_SEED", "1"))
ROUNDS = int(os.environ.get("WEFT_CRASH_ROUNDS", "200"))
STORE = "mounted/disk"
BLOCK, BLOCKS, DEPTH = 4096, 2048, 8


def content(block: int, version: int) -> bytes:
    """A negative version is a WRITE_ZEROES."""
    return struct.pack("<QQ", block, version) * (BLOCK // 16) if version > 0 else bytes(BLOCK)


class Crashes(DiskCase):
    def setUp(self) -> None:
        super().setUp()
        self.random = random.Random(SEED)
        self.serial = 0
        self.answered = [0] * BLOCKS
        # For each block, what the medium may hold: the flushed version, and all that came later.
        self.allowed = [[0] for _ in range(BLOCKS)]
        self.writes: dict[int, tuple[range, int, bool]] = {}  # by cookie: blocks, version and FUA
        self.flushes: dict[int, list[int]] = {}  # by cookie: the versions that it covers
        self.losses = 0

    def send_one(self) -> None:
        if self.random.random() < 0.04:
            self.client.send(nbd.FLUSH)
            self.flushes[self.client.cookie] = self.answered.copy()
            return
        first = self.random.randrange(BLOCKS)
        blocks = range(first, min(first + self.random.choice((1, 1, 2, 9, 40)), BLOCKS))
        zeroes, has_fua = self.random.random() < 0.1, self.random.random() < 0.02
        # The order of writes that are open together is not defined.
        if any(first < other.stop and other.start < blocks.stop
               for other, _, _ in self.writes.values()):
            return
        self.serial += 1
        version, flags = -self.serial if zeroes else self.serial, nbd.FUA if has_fua else 0
        if zeroes:
            self.client.send(nbd.ZERO, first * BLOCK, len(blocks) * BLOCK, flags)
        else:
            self.client.send_write(first * BLOCK, b"".join(content(block, version)
                                                           for block in blocks), flags)
        self.writes[self.client.cookie] = blocks, version, has_fua
        for block in blocks:
            self.allowed[block].append(version)

    def note_durable(self, block: int, version: int) -> None:
        if version in self.allowed[block]:
            del self.allowed[block][:self.allowed[block].index(version)]

    def receive_one(self) -> None:
        self.assertEqual(self.client.receive().error, 0, self.logged(""))
        (cookie,) = (self.writes.keys() | self.flushes.keys()) - self.client.open.keys()
        if cookie in self.flushes:
            for block, version in enumerate(self.flushes.pop(cookie)):
                self.note_durable(block, version)
            return
        blocks, version, has_fua = self.writes.pop(cookie)
        for block in blocks:
            self.answered[block] = version
            if has_fua:
                self.note_durable(block, version)

    def work(self, requests: int) -> None:
        """Send random requests, and return with some still in flight."""
        for _ in range(requests):
            if len(self.client.open) == DEPTH:
                self.receive_one()
            self.send_one()

    def settle(self) -> None:
        while self.client.open:
            self.receive_one()

    def check_medium(self) -> None:
        while select.select([self.client.socket], [], [], 0)[0]:
            self.receive_one()
        stored = self.disk.read_bytes()
        lacks_answered = False
        for block, allowed in enumerate(self.allowed):
            found = stored[block * BLOCK:(block + 1) * BLOCK]
            lacks_answered |= found != content(block, self.answered[block])
            if any(found == content(block, version) for version in allowed):
                continue
            # The kernel may write a page back while it is being overwritten, which mixes versions.
            pieces = set(struct.iter_unpack("<QQ", found))
            known = {(block, version) if version > 0 else (0, 0) for version in allowed}
            self.assertLessEqual(pieces, known, f"seed {SEED}: block {block}")
        self.losses += lacks_answered and not self.writes

    def check_export(self) -> None:
        self.settle()
        found = self.client.read(0, BLOCKS * BLOCK)
        self.assertEqual([block for block, version in enumerate(self.answered)
                          if found[block * BLOCK:(block + 1) * BLOCK] != content(block, version)],
                         [], f"seed {SEED}")

    def crash_process(self) -> None:
        self.kill(self.target)
        self.start_target(STORE)

    def lose_cache(self) -> None:
        self.cut_power()
        self.check_medium()
        self.start_target(STORE)

    def crash_idle_host(self) -> None:
        self.settle()
        self.lose_cache()

    def crash_busy_host(self) -> None:
        """Kill the target before its file system, or it would answer open requests with EIO."""
        self.kill(self.target)
        self.lose_cache()

    def crash_during_recovery(self) -> None:
        self.crash_busy_host()
        time.sleep(self.random.random() * 0.1)
        self.crash_busy_host()

    def stall(self) -> None:
        with self.frozen():
            time.sleep(0.03)

    def crash_while_stalled(self) -> None:
        with self.frozen():
            self.target.kill()
        self.crash_busy_host()

    def test_no_flushed_block_is_ever_missing_or_old(self) -> None:
        self.make_filesystem(disk_bytes=BLOCKS * BLOCK)
        self.start_target(STORE)
        self.start_gateway("--unflushed 4m")
        self.client = self.attach()
        faults = [self.crash_process, self.crash_idle_host, self.crash_busy_host,
                  self.crash_during_recovery, self.stall, self.crash_while_stalled]
        for number in range(ROUNDS):
            self.work(self.random.randrange(5, 60))
            self.random.choice(faults)()
            if number % 10 == 0:
                self.check_export()
        self.check_export()
        self.client.send(nbd.FLUSH)
        self.flushes[self.client.cookie] = self.answered.copy()
        self.settle()
        self.cut_power()
        self.check_medium()
        print(f"# seed {SEED}: {self.serial} writes; {self.losses} crashes lost answered ones",
              file=sys.stderr)
        self.assertGreater(self.losses, ROUNDS // 20, "the crashes are to lose unflushed writes")


if __name__ == "__main__":
    enter_mount_namespace()
    main()
