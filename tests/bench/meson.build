bare = executable('bare', 'bare.c', perf_timing_sources, dependencies: apps_dep)

subdir('sweep')
