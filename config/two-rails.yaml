# A node with two interfaces. Traffic uses both, and continues if one fails.
version: 1

net:
  - net type: tcp
    local NI(s):
      - nid: 192.0.2.1@tcp          # the first NID is the primary
  - net type: tcp1
    local NI(s):
      - nid: 198.51.100.1@tcp1

# Discovery finds a peer's NIDs by itself. List only peers that have discovery turned off.
peer:
  - primary nid: 192.0.2.2@tcp
    peer ni:
      - nid: 192.0.2.2@tcp
      - nid: 198.51.100.2@tcp1

global:
  peer_timeout: 5s                  # a rail that is silent for this long is down
  transaction_timeout: 20s          # the deadline of an operation
