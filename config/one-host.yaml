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
  # cores: 2-3       # a pinned worker on each core; the default is one unpinned worker
  wait: adaptive     # spin is the fastest, but uses 100% of each core

pool:
  memory: 256m       # the limit for all buffers together
  hugepages: auto    # falls back to small pages if no hugepages are free
