fuzz_dep = declare_dependency(
  link_whole: static_library('fuzz-main', 'fuzz.c', dependencies: weft_sim_dep),
  link_with: static_library(
    'fuzz-parts',
    files('target.c', 'victim.c'),
    include_directories: apps_includes,
    dependencies: weft_sim_dep,
  ),
  include_directories: apps_includes,
  dependencies: [sim_world_dep, apps_parts_dep],
)

fuzz_targets = {
  'block': {},
  'compact': {'source': 'link.c', 'c_args': '-DNETWORK="shm"'},
  'config': {'runs': 10000},
  'control': {},
  'nbd': {'more': nbd_protocol_sources, 'link_args': '-Wl,--wrap=weft_put'},
  'nfs': {'more': nfs_parser_sources + files('../nfs/exchanges.c', '../wire/frame.c'), 'runs': 50000},
  'o2iblnd': {'source': 'link.c', 'c_args': '-DNETWORK="o2ib"'},
  'ping': {'runs': 100000},
  'ring': {'link_args': '-Wl,--wrap=memfd_map_writable', 'runs': 500},
  'rpcrdma': {},
  'selftest': {},
  'socklnd': {'c_args': '-DON_IPV6=false'},
  'socklnd-ipv6': {'source': 'socklnd.c', 'c_args': '-DON_IPV6=true'},
}

fuzzers = []
foreach name, target : fuzz_targets
  source = target.get('source', name + '.c')
  options = {'c_args': target.get('c_args', []), 'dependencies': fuzz_dep}
  if get_option('fuzz')
    fuzzer = executable(
      name,
      source,
      target.get('more', []),
      link_args: ['-fsanitize=fuzzer', target.get('link_args', [])],
      kwargs: options,
    )
    fuzzers += fuzzer
    test(
      'fuzz-' + name,
      find_program('run'),
      args: [fuzzer, '-seed=1', '-runs=@0@'.format(target.get('runs', 2000))],
      suite: 'fuzz',
      timeout: 300,
    )
  else
    # So that the warnings and clang-tidy see it.
    static_library('fuzz-' + name, source, kwargs: options)
  endif
endforeach
if get_option('fuzz')
  alias_target('fuzzers', fuzzers)
endif
