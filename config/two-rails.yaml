# A node with two interfaces. Traffic uses both, and goes on when one is cut.
version: 1

net:
  - net type: tcp
    local NI(s):
      - nid: 192.0.2.1@tcp          # the first NID is the primary
  - net type: tcp1
    local NI(s):
      - nid: 198.51.100.1@tcp1

# Discovery finds a peer's rails by itself. List the peers that have it turned off.
peer:
  - primary nid: 192.0.2.2@tcp
    peer ni:
      - nid: 192.0.2.2@tcp
      - nid: 198.51.100.2@tcp1

global:
  peer_timeout: 5s                  # silence after which a rail counts as cut
  transaction_timeout: 20s          # the deadline of an operation
