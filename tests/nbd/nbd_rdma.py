"""Unmodified NBD clients through the gateway over o2ib."""

import os

from harness import main
from nbd_case import SOURCES, GatewayCase
from nbd_raw import MIB


class Rdma(GatewayCase):
    def test_clients_over_o2ib(self) -> None:
        self.nid = f"{os.environ['WEFT_RDMA_ADDRESSES'].split()[0]}@o2ib"
        self.fabric = "--port 20987 --wait sleep"
        self.access = f",allow={self.nid}"
        self.make_file("disk", 8 * MIB)
        self.start_both("disk")
        self.check_copy_of_a_filesystem(8, SOURCES.with_name("include"))
        self.check_unaligned_io(MIB + 3)
        self.assert_verified(self.start_verifying_fio("--size=3m"))


if __name__ == "__main__":
    main()
