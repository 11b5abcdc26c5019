# A node on a RoCE network with Lustre nodes. Start it as root, since port 987 is privileged.
# weftctl doctor --config config/roce.yaml checks the device, memlock and hugepages.
version: 1

net:
  - net type: o2ib
    local NI(s):
      # The address of the RDMA interface. In place of the nid, you can name the interface:
      #   - interfaces:
      #       0: ens1f0
      - nid: 192.0.2.1@o2ib

global:
  peer_credits: 32            # a connection uses the lower of both sides' values; Lustre's is 8
  use_privileged_port: true   # connect from a port below 1024, as Lustre does

cpt:
  cores: 2-3                  # on the NIC's NUMA node
  wait: spin

pool:
  hugepages: require

rdma:
  tos: 106                    # DSCP 26 with ECN; it must be the switches' lossless class
