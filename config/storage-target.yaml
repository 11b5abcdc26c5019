# Storage for weft-nbd gateways, on this host and over TCP.
#
#   weft-nbd --target 192.0.2.1@tcp --export scratch --listen unix:/run/scratch.sock
version: 1

net:
  - net type: tcp
    local NI(s):
      - nid: 192.0.2.1@tcp
  - net type: shm
    local NI(s):
      - nid: 7@shm

export:
  - name: scratch
    ram: 1g                   # a RAM disk: allocated at start-up, and lost at exit
    allow: any                # every client on the network
    insecure: true            # also clients that do not connect from a port below 1024
  - name: image               # no allow: served over shared memory only
    path: /srv/image.raw
    read_only: true
  - name: disk
    path: /dev/vg/disk
    allow:                    # only these NIDs, and only from ports below 1024
      - 192.0.2.7@tcp
      - 192.0.2.8@tcp
