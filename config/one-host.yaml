# Processes on one host, over shared memory. It needs neither root nor hugepages.
#
#   weftd --config config/one-host.yaml &
#   weft-perf lat 1@shm
#
# docs/configuration.md lists every key. weftd --config FILE --check validates a file.
version: 1

net:
  - net type: shm
    local NI(s):
      - nid: 1@shm

cpt:
  # cores: 2-3       # a pinned worker on each; else there is one, not pinned
  wait: adaptive     # spin is the fastest, and takes its cores whole

pool:
  memory: 256m       # the most that buffers grow to
  hugepages: auto    # small pages where there are none
