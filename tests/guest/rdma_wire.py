"""tshark's view of weft's own traffic. The guest captures it, and the host decodes it."""

import json
import os
import re
import signal
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from harness import BUILD, Case, main

HERE = Path(__file__).resolve().parent
NID = "198.51.100.2@o2ib"
CONNREQ, CONNACK, NOOP, IMMEDIATE, PUT_REQ, PUT_ACK, PUT_DONE, GET_REQ, GET_DONE = (
    0xc0, 0xc1, 0xd0, 0xd1, 0xd2, 0xd4, 0xd5, 0xd6, 0xd7)
TRANSPORT_HEADER_BYTES = 12
GET_DESCRIPTOR_OFFSET = 128
UNCLAIMED_PAYLOAD = re.compile(r"Capture:(\d+) offset:120 \(length:\1\) msg_type:1 ib_type:d1")
GOODBYE = "Capture:52 offset:48 (length:52) msg_type:0 ib_type:d0"


def capture(pcap: str) -> None:
    case = Case()
    case.setUp()
    subprocess.run(HERE / "two-devices", check=True)
    with subprocess.Popen(["tcpdump", "-Z", "root", "-i", "v0", "-B", "32768", "--immediate-mode",
                           "-w", pcap, "udp port 4791"], stderr=subprocess.PIPE) as tcpdump:
        try:
            assert tcpdump.stderr is not None and b"listening" in tcpdump.stderr.readline()
            case.serve(f"--nid {NID} --credits 8")
            for arguments in ("rate --iters 100", "lat --op get --size 3976 --iters 2 --checksum",
                              "bw --size 20001 --iters 3", "bw --op get --size 20001 --iters 3"):
                case.measure(f"{arguments} {NID}")
            case.tearDown()
        finally:
            tcpdump.send_signal(signal.SIGINT)
            tcpdump.communicate()
            case.doCleanups()


@unittest.skipIf("WEFT_RDMA_ADDRESSES" in os.environ, "a real device's traffic bypasses tcpdump")
class Wire(unittest.TestCase):
    def decode(self, display_filter: str, *fields: str) -> list[list[str]]:
        output = subprocess.run(["tshark", "-r", self.pcap, "-Y", display_filter, "-T", "json",
                                 *(word for field in fields for word in ("-e", field))],
                                check=True, capture_output=True).stdout
        return [[frame["_source"]["layers"].get(field, [""])[0] for field in fields]
                for frame in json.loads(output)]

    def test_tshark_decodes_every_message_as_lnet(self) -> None:
        self.pcap = Path(self.enterContext(tempfile.TemporaryDirectory(dir=BUILD))) / "own.pcap"
        subprocess.run([HERE / "on-rdma", "env", f"WEFT_BUILD_DIR={BUILD}",
                        f"PYTHONPATH={os.environ['PYTHONPATH']}", "python3", "-B", __file__,
                        self.pcap], check=True, stdout=sys.stderr)

        # Every SEND (opcodes 0 to 5) and both halves of each handshake.
        frames = self.decode("infiniband.bth.opcode <= 5 || infiniband.cm.req || "
                             "infiniband.cm.rep.localqpn", "lnet.ib.type", "_ws.expert.message",
                             "lnet.msg_type", "lnet.connparam.qdepth", "udp.payload")
        self.assertEqual({int(kind or "0", 16) for kind, *_ in frames},
                         {CONNREQ, CONNACK, NOOP, IMMEDIATE, PUT_REQ, PUT_ACK, PUT_DONE, GET_REQ,
                          GET_DONE})
        self.assertEqual({frame[2] for frame in frames}, {"", "0", "1", "2", "3"})
        # The first request is rejected for its depth, and the second asks for less.
        self.assertEqual([frame[3] for frame in frames if frame[3]][:3], ["32", "8", "8"])

        # tshark 4.0 calls two things malformed, in Lustre's own frames too: a PUT's payload that
        # is no Lustre RPC, and a GET_REQ's descriptor, which it reads four bytes early.
        # It also does not know the body of the goodbye, a NOOP that only weft peers are sent.
        self.assertEqual({bytes.fromhex(frame[4])[TRANSPORT_HEADER_BYTES + 48:][:4]
                          for frame in frames if frame[1] == GOODBYE}, {struct.pack("<I", 1)})
        self.assertEqual([(kind, complaint) for kind, complaint, *_ in frames
                          if complaint not in ("", GOODBYE) and int(kind, 16) != GET_REQ
                          and not UNCLAIMED_PAYLOAD.fullmatch(complaint)], [])
        offered = {struct.unpack_from("<IIIQ", bytes.fromhex(frame[4]),
                                      TRANSPORT_HEADER_BYTES + GET_DESCRIPTOR_OFFSET)
                   for frame in frames if int(frame[0], 16) == GET_REQ}
        written = {(int(key, 0), 1, int(length), int(address, 0))
                   for key, length, address in self.decode(
                       "infiniband.reth && ip.src == 198.51.100.2", "infiniband.reth.r_key",
                       "infiniband.reth.dmalen", "infiniband.reth.va")}
        self.assertEqual(offered, written)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        capture(sys.argv[1])
    else:
        main()
