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
    ram: 1g                   # taken at the start, and lost at exit
  - name: image
    path: /srv/image.raw
    read_only: true
  - name: disk
    path: /dev/vg/disk
    allow:                    # against mistakes: NIDs are not authenticated
      - 192.0.2.7@tcp
      - 192.0.2.8@tcp
