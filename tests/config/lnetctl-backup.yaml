# Written to the keys and the layout of `lnetctl export --backup` in Lustre 2.17.0.
net:
-     net type: tcp
      local NI(s):
      -     interfaces:
                  0: lo
            tunables:
                  peer_timeout: 180
                  peer_credits: 8
                  peer_buffer_credits: 0
                  credits: 256
            lnd tunables:
                  conns_per_peer: 1
                  timeout: 49
                  tos: -1
            CPT: "[0]"
route:
-     net: o2ib
      gateway: 127.0.0.9@tcp
      hop: -1
      priority: 0
      health_sensitivity: 1
peer:
-     primary nid: 127.0.0.9@tcp
      Multi-Rail: false
      peer ni:
      -     nid: 127.0.0.9@tcp
routing:
    enable: 0
buffers:
    tiny: 2048
    small: 16384
    large: 1024
global:
    numa_range: 0
    max_interfaces: 200
    discovery: 0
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
