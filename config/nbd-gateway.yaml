# An NBD gateway for the exports of two targets. After a change, send it SIGHUP.
#
#   weft-nbd --config nbd-gateway.yaml
version: 1

net:
  - net type: tcp
    local NI(s):
      - nid: 192.0.2.7@tcp    # the NID that the targets' exports allow

cpt:
  cores: 2-3                  # a worker on each core; each export is served by one worker

nbd:
  listen: 192.0.2.7:10809
  allow: 198.51.100.0/24      # the clients of exports that have no list of their own
  hold: 1m
  exports:
    - name: scratch
      target: 192.0.2.1@tcp
    - name: mail
      target: 192.0.2.2@tcp
      remote_name: disk       # the target's name for it
      allow:
        - 198.51.100.25
