"""Unmodified NBD clients, through the gateway over shared memory and tcp."""

import json

from harness import free_port, main
from nbd_case import GatewayCase
from nbd_raw import MIB


class Clients(GatewayCase):
    def check_clients(self) -> None:
        self.check_copy_of_a_filesystem(64)
        extents = json.loads(self.tool("nbdinfo", "--map", "--json", self.uri))
        self.assertLess(sum(each["length"] for each in extents if each["type"] == 0), 16 * MIB)
        # Without a search for zeros, only block status can keep this sparse.
        self.tool("nbdcopy", "--sparse=0", self.uri, "copy")
        self.assertLess((self.folder / "copy").stat().st_blocks * 512, 16 * MIB)
        self.tool("qemu-img", "compare", "-f", "raw", "-F", "raw", "image", "copy")
        self.check_unaligned_io(5 * MIB + 3)
        self.assert_verified(self.start_verifying_fio("--size=24m"))

    def test_a_file_over_shm(self) -> None:
        disk = self.make_file("disk", 64 * MIB)
        self.start_both("disk")
        self.check_clients()
        self.assertLess(disk.stat().st_blocks * 512, 40 * MIB)

    def test_ram_over_tcp_for_clients_on_tcp(self) -> None:
        self.nid, self.fabric = "127.0.0.1@tcp", f"--port {free_port()}"
        self.access = ",allow=any,insecure"
        self.start_gateway("--wait sleep", listen="127.0.0.1:0")
        self.start_target()
        self.check_clients()

    def test_what_a_client_is_told(self) -> None:
        self.start_both()
        (found,) = json.loads(self.tool("nbdinfo", "--list", "--json", self.uri))["exports"]
        self.assert_has(found, can_flush=True, can_fua=True, can_trim=True, can_zero=True,
                        can_multi_conn=True, is_read_only=False, contexts=["base:allocation"],
                        block_size_minimum=1, block_size_maximum=32 * MIB,
                        **{"export-name": "disk", "export-size": 64 * MIB})


if __name__ == "__main__":
    main(at_once=3)
