"""Storage that loses its cache, fails, stalls, grows, shrinks, or has another user."""

import os
import select
import shutil
import signal
import time
from pathlib import Path

import nbd_raw as nbd
from harness import Process, main
from nbd_disks import DiskCase, attempt, enter_mount_namespace
from nbd_raw import KIB, MIB, Client

STORE = "mounted/disk"
LOSS = "may be gone"


def flush(client: Client) -> int:
    return client.ask(nbd.FLUSH).error


def has_reply(client: Client, within_s: float) -> bool:
    return bool(select.select([client.socket], [], [], within_s)[0])


class Durability(DiskCase):
    def start_on(self, kind: str = "ext4", options: str = "") -> Client:
        self.make_filesystem(kind)
        self.start_target(STORE)
        self.start_gateway(options)
        return self.attach()

    def test_writes_that_a_crash_has_lost_are_sent_again(self) -> None:
        client = self.start_on()
        self.assertEqual([client.write(0, b"f" * MIB), flush(client), client.write(0, b"a" * MIB),
                          client.write(10, b"b" * 10), client.ask(nbd.ZERO, 15, 10).error], [0] * 5)
        self.cut_power()
        self.assertEqual(self.stored(0, 30), b"f" * 30)
        self.start_target(STORE)
        self.assertEqual(flush(client), 0)
        self.cut_power()
        self.assertEqual(self.stored(0, MIB), b"a" * 10 + b"b" * 5 + bytes(10) + b"a" * (MIB - 25))

    def test_a_write_with_fua_is_not_overwritten_by_an_older_one(self) -> None:
        client = self.start_on()
        self.assertEqual([client.write(0, b"old"), client.write(0, b"new", nbd.FUA),
                          client.write(3, b"next")], [0] * 3)
        self.cut_power()
        self.start_target(STORE)
        self.assertEqual((client.read(0, 7), flush(client)), (b"newnext", 0))

    def test_the_target_syncs_at_exit_and_nothing_is_sent_again(self) -> None:
        client = self.start_on()
        self.assertEqual(client.write(0, b"unflushed"), 0)
        self.target.terminate()
        self.assert_succeeded(self.finish(self.target))
        self.cut_power()
        self.assertEqual(self.stored(0, 9), b"unflushed")
        with self.disk.open("r+b") as file:
            file.write(b"repaired!")
        self.start_target(STORE)
        self.assertEqual((flush(client), client.read(0, 9)), (0, b"repaired!"))

    def test_an_exit_that_cannot_sync_fails_and_the_next_start_recovers(self) -> None:
        client = self.start_on()
        self.assertEqual(client.write(0, b"unflushed"), 0)
        self.shut_down_filesystem()
        self.target.terminate()
        finished = self.finish(self.target)
        self.assertEqual(finished.returncode, 1)
        self.assertIn("cannot sync", finished.stderr)
        self.remount()
        self.start_target(STORE)
        self.assertEqual((flush(client), self.stored(0, 9)), (0, b"unflushed"))

    def test_unflushed_writes_are_bounded(self) -> None:
        client = self.start_on(options="--unflushed 2m")
        data = os.urandom(15 * MIB)
        self.assertEqual(client.write(777, data), 0)
        self.assertLessEqual(self.counts()["unflushed"], 4)
        for at in range(1500):
            client.send(nbd.ZERO, 15 * MIB + 1000 + at, 1)
            self.assertEqual(client.receive().error, 0)
        self.assertLessEqual(self.counts()["unflushed"], 1024)
        self.cut_power()
        self.start_target(STORE)
        self.assertEqual(flush(client), 0)
        self.assertTrue(self.stored(777, len(data)) == data)

    def test_an_idle_gateway_flushes_by_itself(self) -> None:
        self.assertEqual(self.start_on().write(0, b"unflushed"), 0)
        self.await_counts(unflushed=0)
        self.cut_power()
        self.assertEqual(self.stored(0, 9), b"unflushed")

    def test_without_its_record_the_target_is_checked_by_reading(self) -> None:
        client = self.start_on()
        self.assertEqual([client.write(0, b"x" * MIB), client.write(5, b"kept")], [0] * 2)
        self.kill(self.target)
        shutil.rmtree(self.folder / "state")
        self.start_target(STORE)
        self.assertEqual((flush(client), client.write(0, b"lost")), (0, 0))
        self.cut_power()
        (record,) = (self.folder / "state").iterdir()
        whole = record.read_bytes()
        record.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
        self.start_target(STORE)
        self.assertEqual((flush(client), self.stored(0, 9)), (nbd.EIO, b"xxxxxkept"))
        self.assertTrue(self.logged(LOSS))

    def test_a_state_folder_that_cannot_be_written(self) -> None:
        (self.folder / "state").touch()
        client = self.start_on()
        self.assertEqual(client.write(0, b"kept"), 0)
        self.target.kill()
        self.assertIn("set WEFT_STATE_DIR", self.finish(self.target).stderr)
        self.start_target(STORE)
        self.assertEqual((flush(client), client.read(0, 4)), (0, b"kept"))

    def test_an_export_that_comes_back_read_only(self) -> None:
        client = self.start_on()
        self.assertEqual(client.write(0, b"kept"), 0)
        self.cut_power()
        self.start_target(f"{STORE},ro")
        self.assertEqual(flush(client), nbd.EIO)
        self.kill(self.target)
        self.start_target(STORE)
        self.assertEqual((flush(client), self.stored(0, 4)), (0, b"kept"))

    def test_frozen_storage_is_waited_for(self) -> None:
        client = self.start_on(options="--hold 1500ms")
        self.assertEqual(client.write(0, b"warm"), 0)
        others = [self.attach() for _ in range(5)]
        with self.frozen():
            # More than the gateway has calls for, so that some wait in its queue.
            for other in others:
                for at in range(60):
                    other.send_write(at * KIB, b"slow")
            client.send_write(MIB, b"slow" * MIB, nbd.FUA)
            self.assertFalse(has_reply(client, 3))
            # The gateway gives up its session, and the target cannot grant a new one yet.
            self.target.send_signal(signal.SIGSTOP)
            time.sleep(0.8)
            self.target.send_signal(signal.SIGCONT)
            self.assertFalse(has_reply(client, 3))
        self.assertEqual([other.receive().error for other in others for _ in range(60)], [0] * 300)
        self.assertEqual((client.receive().error, flush(client)), (0, 0))

    def test_a_slow_flush_is_waited_for_even_at_exit(self) -> None:
        self.make_filesystem()
        self.start_target(self.attach_loop(self.disk))
        self.start_gateway("--hold 1s")
        client = self.attach()
        self.assertEqual(client.write(0, b"one"), 0)
        with self.frozen():
            client.send(nbd.FLUSH)
            self.assertFalse(has_reply(client, 3))
        self.assertEqual((client.receive().error, client.write(3, b"two")), (0, 0))
        with self.frozen():
            self.gateway.terminate()
            time.sleep(6)
            self.assertIsNone(self.gateway.poll())
        self.assert_succeeded(self.finish(self.gateway))
        self.assertEqual(self.stored(0, 6), b"onetwo")

    def test_xfs_on_a_device_with_a_new_number(self) -> None:
        client = self.start_on("xfs")
        self.assertEqual(client.write(0, b"kept"), 0)
        before = self.disk.stat().st_dev
        other = self.attach_loop(self.image)
        self.kill(self.target)
        self.unmount()
        self.shell("mount", other, self.mounted)
        self.assertNotEqual(self.disk.stat().st_dev, before)
        self.start_target(STORE)
        self.assertEqual((client.read(0, 4), flush(client)), (b"kept", 0))


class FailedSyncs(DiskCase):
    """The export is a device whose backing file has room for 1 MiB."""

    def setUp(self) -> None:
        super().setUp()
        self.make_mount_point()
        self.shell("mount", "-t", "tmpfs", "-o", "size=1m", "none", self.mounted)
        self.device = self.attach_loop(self.make_file(STORE, 8 * MIB))
        self.start_both(self.device)
        self.client = self.attach()
        self.assertEqual(self.client.write(0, b"x" * 3 * MIB), 0)

    def make_room(self) -> None:
        self.shell("mount", "-o", "remount,size=8m", self.mounted)

    def test_flushes_fail_until_the_writes_are_on_the_medium(self) -> None:
        self.assertEqual([flush(self.client), flush(self.client)], [nbd.EIO] * 2)
        self.kill(self.target)
        self.start_target(self.device)
        self.assertEqual([flush(self.client), self.client.ask(nbd.READ, 0, 1).error], [nbd.EIO] * 2)
        self.make_room()
        self.assertEqual(flush(self.client), 0)
        self.assertTrue(self.stored(0, 3 * MIB) == b"x" * 3 * MIB)
        self.assertEqual(len(self.logged("cannot make the unflushed writes")), 1)

    def test_a_restart_of_both_does_not_forget_it(self) -> None:
        self.assertEqual(flush(self.client), nbd.EIO)
        self.kill(self.gateway)
        self.kill(self.target)
        self.make_room()
        self.start_both(self.device)
        client = self.attach()
        self.assertEqual([flush(client), flush(client)], [nbd.EIO, 0])

    def start_other_gateway(self) -> Client:
        first = self.gateway
        self.address = str(self.folder / "other")
        self.start_gateway("--hold 2s", "unix:other")
        self.gateway = first
        return self.attach()

    def test_a_late_repair_leaves_no_failure_to_report(self) -> None:
        other = self.start_other_gateway()
        self.assertEqual(flush(self.client), nbd.EIO)
        self.gateway.send_signal(signal.SIGSTOP)
        self.make_room()
        self.assertEqual(other.write(4 * MIB, b"elsewhere"), 0)
        self.gateway.send_signal(signal.SIGCONT)
        self.assertEqual([flush(self.client), flush(self.client), flush(other)], [0] * 3)
        self.assertTrue(self.stored(0, 3 * MIB) == b"x" * 3 * MIB)

    def test_another_gateway_does_not_wait_for_ever_on_a_recovery_that_fails(self) -> None:
        other = self.start_other_gateway()
        self.assertEqual(flush(self.client), nbd.EIO)
        other.send(nbd.FLUSH)
        self.wait_until(lambda: flush(self.client) == nbd.EIO and has_reply(other, 0),
                        "the other is answered")
        self.assertEqual(other.receive().error, nbd.EIO)
        self.make_room()

    def test_a_gateway_whose_last_flush_fails_exits_with_1(self) -> None:
        self.gateway.terminate()
        finished = self.finish(self.gateway)
        self.assertEqual(finished.returncode, 1)
        self.assertIn("not flushed", finished.stderr)
        self.make_room()


class TwoGateways(DiskCase):
    def setUp(self) -> None:
        super().setUp()
        self.make_filesystem()
        self.start_target(STORE)
        self.address = str(self.folder / "other")
        self.start_gateway(listen="unix:other")
        self.other = self.attach()
        self.address = str(self.folder / "nbd")
        self.start_gateway()
        self.first = self.attach()
        self.assertEqual([self.first.write(0, b"old"), self.first.write(MIB, b"own")], [0] * 2)

    def test_a_newer_write_from_before_the_crash_stays(self) -> None:
        self.gateway.send_signal(signal.SIGSTOP)
        self.assertEqual([self.other.write(0, b"new"), flush(self.other)], [0] * 2)
        self.cut_power()
        self.start_target(STORE)
        self.gateway.send_signal(signal.SIGCONT)
        self.assertEqual(flush(self.first), 0)
        self.assertEqual((self.stored(0, 3), self.stored(MIB, 3)), (b"new", b"own"))

    def test_the_other_waits_for_the_writes_to_be_sent_again(self) -> None:
        self.gateway.send_signal(signal.SIGSTOP)
        self.cut_power()
        self.start_target(STORE)
        self.other.send_write(0, b"new")
        self.assertFalse(has_reply(self.other, 1))
        self.gateway.send_signal(signal.SIGCONT)
        self.assertEqual([self.other.receive().error, flush(self.other), flush(self.first)], [0] * 3)
        self.assertEqual((self.stored(0, 3), self.stored(MIB, 3)), (b"new", b"own"))

    def write_after_the_grace_period(self) -> None:
        """Stop the lease holder until its lease is revoked, and write from the other gateway."""
        self.gateway.send_signal(signal.SIGSTOP)
        self.cut_power()
        self.start_target(STORE)
        self.assertEqual([self.other.write(1, b"NEW"), flush(self.other)], [0] * 2)

    def test_a_gateway_that_comes_late_sends_only_what_nobody_has_overwritten(self) -> None:
        self.write_after_the_grace_period()
        self.gateway.send_signal(signal.SIGCONT)
        self.assertEqual(flush(self.first), 0)
        self.cut_power()
        self.assertEqual((self.stored(0, 4), self.stored(MIB, 3)), (b"oNEW", b"own"))

    def test_it_reports_a_loss_if_the_target_has_lost_its_write_log(self) -> None:
        self.write_after_the_grace_period()
        self.kill(self.target)
        self.start_target(STORE)
        self.first.send_write(0, b"abc")
        self.first.send_write(MIB, b"abc")
        self.gateway.send_signal(signal.SIGCONT)
        self.assertEqual([self.first.receive().error, self.first.receive().error, flush(self.first)],
                         [nbd.EIO] * 3)
        self.assertEqual(self.other.read(1, 3), b"NEW")
        self.assertTrue(self.logged(LOSS))

    def test_a_reader_does_not_see_a_write_vanish(self) -> None:
        self.assertEqual(self.other.read(0, 3), b"old")
        self.gateway.send_signal(signal.SIGSTOP)
        self.cut_power()
        self.start_target(STORE)
        self.other.send(nbd.READ, 0, 3)
        self.assertFalse(has_reply(self.other, 1))
        self.gateway.send_signal(signal.SIGCONT)
        self.assertEqual(self.other.receive().data(), b"old")

    def test_a_recovery_on_frozen_storage_keeps_its_lease(self) -> None:
        self.gateway.send_signal(signal.SIGSTOP)
        self.cut_power()
        self.start_target(STORE)
        with self.frozen():
            self.gateway.send_signal(signal.SIGCONT)
            self.other.send(nbd.READ, MIB, 3)
            self.assertFalse(has_reply(self.other, 6))
        self.assertEqual((self.other.receive().data(), flush(self.first)), (b"own", 0))

    def test_nobody_else_writes_while_the_lease_cannot_be_taken_off_the_record(self) -> None:
        state = self.folder / "state"
        self.gateway.send_signal(signal.SIGSTOP)
        self.shell("mount", "--bind", "-o", "ro", state, state)
        self.addCleanup(attempt, "umount", "--lazy", state)
        self.other.send_write(0, b"new")
        self.assertFalse(has_reply(self.other, 1))
        self.shell("umount", state)
        self.assertEqual(self.other.receive().error, 0)
        self.gateway.send_signal(signal.SIGCONT)
        self.assertEqual((flush(self.first), self.stored(0, 3)), (0, b"new"))

    def test_a_reader_leaves_the_lease_alone(self) -> None:
        (record,) = (self.folder / "state").iterdir()
        before = record.read_bytes()
        self.assertEqual((self.other.read(0, 3), self.first.write(0, b"2nd")), (b"old", 0))
        self.assertEqual(record.read_bytes(), before)

    def test_both_write_and_the_one_that_is_left_gets_the_lease_back(self) -> None:
        for turn in range(50):
            for client in self.first, self.other:
                self.assertEqual(client.write(turn, bytes([turn + (client is self.other)])), 0)
        self.cut_power()
        self.start_target(STORE)
        self.assertEqual([flush(self.first), flush(self.other)], [0] * 2)
        self.assertEqual(self.stored(0, 50), bytes(range(1, 51)))
        self.wait_until(lambda: self.first.write(0, b"x") == 0 and self.counts()["unflushed"] > 0,
                        "its writes are cached again")


class Devices(DiskCase):
    def test_trim_is_a_discard(self) -> None:
        device = self.attach_loop(self.make_file("backing", 8 * MIB))

        def discarded_sectors() -> int:
            return int(Path(f"/sys/block/{Path(device).name}/stat").read_text().split()[13])

        self.start_both(device)
        client, before = self.attach(), discarded_sectors()
        self.assertEqual([client.write(0, b"x" * 2 * MIB), flush(client),
                          client.ask(nbd.TRIM, 4 * KIB - 7, MIB + 14, nbd.FUA).error], [0] * 3)
        self.assertEqual(discarded_sectors() - before, MIB // 512)
        self.assertEqual((client.read(4 * KIB - 8, 8), client.read(MIB + 4 * KIB, 8)),
                         (b"x" * 8,) * 2)

    def test_a_loop_device_is_known_by_its_file(self) -> None:
        backing = self.make_file("backing", 8 * MIB)
        self.start_both(self.attach_loop(backing))
        client = self.attach()
        self.assertEqual([client.write(0, b"kept"), flush(client)], [0] * 2)
        self.kill(self.target)
        self.start_target(self.attach_loop(backing))
        self.assertEqual(client.read(0, 4), b"kept")
        self.kill(self.target)
        self.start_target(self.attach_loop(self.make_file("another", 8 * MIB)))
        self.assertEqual(client.ask(nbd.READ, 0, 4).error, nbd.EIO)


class Files(DiskCase):
    def setUp(self) -> None:
        super().setUp()
        self.disk = self.make_file("disk", 4 * MIB)

    def size(self) -> int:
        return int(self.tool("nbdinfo", "--size", self.uri))

    def test_a_grown_file_is_served_at_its_new_size(self) -> None:
        self.start_both("disk")
        client = self.attach()
        self.assertEqual(client.write(0, b"kept"), 0)
        os.truncate(self.disk, 8 * MIB)
        self.wait_until(lambda: self.size() == 8 * MIB, "a new client sees it")
        self.assertEqual(self.attach().write(8 * MIB - 3, b"end"), 0)
        self.kill(self.target)
        os.truncate(self.disk, 12 * MIB)
        self.start_target("disk")
        self.assertEqual((client.read(0, 4), self.size()), (b"kept", 12 * MIB))

    def test_a_file_that_shrinks_fails_the_flush_and_is_logged(self) -> None:
        self.start_both("disk")
        client = self.attach()
        self.assertEqual(client.write(3 * MIB, b"gone"), 0)
        os.truncate(self.disk, MIB)
        self.assertEqual([client.ask(nbd.READ, 3 * MIB, 4).error, client.write(4 * MIB - 9, b"x"),
                          client.ask(nbd.READ, 3 * MIB, 4).error, flush(client)], [nbd.EIO] * 4)
        self.assertIn("it has shrunk", self.logged(LOSS)[0])
        self.target.terminate()
        self.assertRegex(self.finish(self.target).stderr,
                         f"has shrunk 'disk' from {4 * MIB} to {MIB} bytes")

    def start_qemu(self, *options: str) -> Process:
        return self.start_tool("qemu-nbd", "--format=raw", f"--socket={self.folder}/qemu", *options,
                               "disk")

    def test_qemu_is_refused_an_exported_image_but_may_look_at_it(self) -> None:
        for store in "disk", "disk,ro":
            self.start_target(store)
            self.assertRegex(self.finish(self.start_qemu()).stderr, 'Failed to get "write" lock')
            self.tool("qemu-img", "info", "--force-share", "disk")
            self.target.terminate()
            self.assert_succeeded(self.finish(self.target))

    def test_an_image_that_qemu_writes_is_refused(self) -> None:
        self.start_qemu("--persistent")
        self.wait_until((self.folder / "qemu").exists, "qemu-nbd listens")
        self.tool("nbdinfo", "--size", f"nbd+unix:///?socket={self.folder}/qemu")
        for store in "disk", "disk,ro":
            self.assert_failed(self.execute(f"weftd --export disk={store}"), 1, "in use")


if __name__ == "__main__":
    enter_mount_namespace()
    main(at_once=6)
