# A router between TCP and RDMA. Each side needs a route through it, as in:
#
#   lnetctl route add --net o2ib --gateway 192.0.2.9@tcp
#   weftd --nid 198.51.100.1@o2ib --route tcp=198.51.100.9@o2ib
version: 1

net:
  - net type: tcp
    local NI(s):
      - nid: 192.0.2.9@tcp
  - net type: o2ib
    local NI(s):
      - nid: 198.51.100.9@o2ib

routing:
  enable: true
  credits: 16        # how many messages of one connection may be in forwarding at once
  memory: 768m       # buffers for forwarding; a part of the pool's memory

pool:
  memory: 1g

# A third network, behind two other routers. The working route with the lowest
# priority number is used.
route:
  - net: o2ib1
    gateway: 198.51.100.10@o2ib
  - net: o2ib1
    gateway: 198.51.100.11@o2ib
    priority: 1
