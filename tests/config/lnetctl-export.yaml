# Written to the keys and the layout of `lnetctl export` in Lustre 2.17.0, for a router.
net:
-     net type: lo
      local NI(s):
      -     nid: 0@lo
            status: up
            statistics:
                  send_count: 4
                  recv_count: 4
                  drop_count: 0
            tunables:
                  peer_timeout: 0
                  peer_credits: 0
                  peer_buffer_credits: 0
                  credits: 0
            lnd tunables:
            dev cpt: -1
            CPT: "[0,1]"
-     net type: tcp
      local NI(s):
      -     nid: 192.0.2.9@tcp
            status: up
            interfaces:
                  0: eth0
            statistics:
                  send_count: 4
                  recv_count: 4
                  drop_count: 0
            sent_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            dropped_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            health stats:
                  fatal_error: 0
                  health value: 1000
                  interrupts: 0
                  dropped: 0
                  aborted: 0
                  no route: 0
                  timeouts: 0
                  error: 0
                  ping_count: 0
                  next_ping: 0
            tunables:
                  peer_timeout: 180
                  peer_credits: 8
                  peer_buffer_credits: 0
                  credits: 256
            lnd tunables:
                  conns_per_peer: 1
                  timeout: 49
                  tos: -1
            dev cpt: -1
            CPT: "[0,1]"
-     net type: o2ib
      local NI(s):
      -     nid: 198.51.100.9@o2ib
            status: up
            interfaces:
                  0: ib0
            statistics:
                  send_count: 4
                  recv_count: 4
                  drop_count: 0
            tunables:
                  peer_timeout: 120
                  peer_credits: 16
                  peer_buffer_credits: 0
                  credits: 256
            lnd tunables:
                  peercredits_hiw: 15
                  map_on_demand: true
                  concurrent_sends: 32
                  fmr_pool_size: 512
                  fmr_flush_trigger: 384
                  fmr_cache: 1
                  ntx: 512
                  conns_per_peer: 1
                  timeout: 49
                  tos: 106
            dev cpt: -1
            CPT: "[0,1]"
-     net type: kfi
      local NI(s):
      -     nid: 17@kfi
            status: up
            interfaces:
                  0: cxi0
            statistics:
                  send_count: 4
                  recv_count: 4
                  drop_count: 0
            tunables:
                  peer_timeout: 0
                  peer_credits: 16
                  peer_buffer_credits: 0
                  credits: 512
            lnd tunables:
                  prov_major_version: 1
                  prov_minor_version: 0
                  auth_key: 255
                  traffic_class: best_effort
                  traffic_class_num: 0
                  timeout: 49
            dev cpt: -1
            CPT: "[0,1]"
route:
-     net: o2ib1
      gateway: 198.51.100.10@o2ib
      hop: -1
      priority: 3
      health_sensitivity: 1
      state: up
      type: single-hop
-     net: o2ib2
      gateway: 18@kfi
      hop: -1
      priority: 0
      health_sensitivity: 1
      state: up
      type: single-hop
peer:
-     primary nid: 192.0.2.2@tcp
      Multi-Rail: true
      peer state: 137
      peer ni:
      -     nid: 192.0.2.2@tcp
            state: NA
            max_ni_tx_credits: 8
            available_tx_credits: 8
            min_tx_credits: 7
            tx_q_num_of_buf: 0
            available_rtr_credits: 8
            min_rtr_credits: 8
            refcount: 1
            statistics:
                  send_count: 4
                  recv_count: 4
                  drop_count: 0
            sent_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            dropped_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            health stats:
                  health value: 1000
                  dropped: 0
                  timeout: 0
                  error: 0
                  network timeout: 0
                  ping_count: 0
                  next_ping: 0
      -     nid: 198.51.100.2@o2ib
            state: NA
      -     nid: 2001:db8::2@tcp
            state: NA
routing:
    - cpt[0]:
          tiny:
              npages: 0
              nbuffers: 1024
              credits: 1024
              mincredits: 1024
          small:
              npages: 1
              nbuffers: 8192
              credits: 8192
              mincredits: 8192
          large:
              npages: 256
              nbuffers: 512
              credits: 512
              mincredits: 512
    - cpt[1]:
          tiny:
              npages: 0
              nbuffers: 1024
              credits: 1024
              mincredits: 1024
          small:
              npages: 1
              nbuffers: 8192
              credits: 8192
              mincredits: 8192
          large:
              npages: 256
              nbuffers: 512
              credits: 512
              mincredits: 512
    - enable: 1
buffers:
    tiny: 2048
    small: 16384
    large: 1024
global:
    numa_range: 0
    max_interfaces: 200
    discovery: 1
    drop_asym_route: 0
    retry_count: 2
    transaction_timeout: 150
    health_sensitivity: 100
    recovery_interval: 1
    router_sensitivity: 100
    lnd_timeout: 49
    response_tracking: 3
    recovery_limit: 0
    max_recovery_ping_interval: 900
udsp:
    - idx: 0
      src: o2ib
      dst: NA
      rte: NA
      action:
          priority: 0
