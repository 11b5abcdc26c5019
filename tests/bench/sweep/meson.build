# Only the benchmark builds the program for UCX, and it installs that library first.
sweep_programs = []
foreach name, libraries : {'weft': [], 'bare': [], 'ucx': ['-lucp', '-lucs']}
  program = executable(
    'sweep-' + name,
    'sweep.c',
    name + '.c',
    perf_timing_sources,
    link_args: libraries,
    dependencies: apps_dep,
    build_by_default: name != 'ucx',
  )
  sweep_programs += name == 'ucx' ? [] : program
endforeach
