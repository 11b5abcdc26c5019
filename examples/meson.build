# The examples see only the public headers and the shared library, as any application does.
examples = [executable('dpdk_lcores', 'dpdk_lcores.c', dependencies: [weft_dep, dpdk])]
foreach name : [
  'bulk_write',
  'burst_sender',
  'put_get_client',
  'put_get_server',
  'rpc_client',
  'rpc_server',
]
  examples += executable(name, name + '.c', dependencies: weft_dep)
endforeach
foreach name : ['client', 'server']
  examples += executable('store_' + name, 'object-store' / name + '.c', dependencies: weft_dep)
endforeach

install_subdir(
  meson.current_source_dir(),
  strip_directory: true,
  exclude_files: 'meson.build',
  install_dir: get_option('datadir') / 'doc/weft/examples',
  install_tag: 'doc',
)
