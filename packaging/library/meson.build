# The static library is merged into one object, so that objcopy can make its private symbols local.
merge_args = []
if get_option('b_lto')
  merge_args = ['-flto', cc.get_id() == 'gcc' ? '-flinker-output=nolto-rel' : []]
endif
merged = custom_target(
  input: weft_internal,
  output: 'merged.o',
  command: [
    cc.cmd_array(),
    merge_args,
    ['-r', '-nostdlib', '-Wl,--whole-archive', '@INPUT@', '-o', '@OUTPUT@'],
  ],
)
libweft_static = static_library(
  'weft',
  custom_target(
    input: merged,
    output: 'weft.o',
    command: [find_program('objcopy'), '--localize-hidden', '@INPUT@', '@OUTPUT@'],
  ),
  dependencies: libraries,
  pic: true,
  install: true,
)

install_subdir(
  meson.project_source_root() / 'include/weft',
  install_dir: get_option('includedir'),
  install_tag: 'devel',
)

# weft.pc lists DPDK's libraries itself. Requiring libdpdk would pass DPDK's -march and -include
# flags to every application, and link all of DPDK's drivers.
pkg_config = find_program('pkg-config')
dpdk_parts = run_command(pkg_config, '--print-requires', 'libdpdk', check: true).stdout().split()
dpdk_libraries = run_command(pkg_config, '--static', '--libs', dpdk_parts, check: true)
import('pkgconfig').generate(
  name: 'weft',
  description: 'A polled-mode fabric engine for RDMA, shared memory and TCP',
  libraries: ['-L${libdir}', '-lweft'],
  libraries_private: [dpdk_libraries.stdout().split(), system_libraries],
)

meson.override_dependency('weft', weft_dep)
meson.override_dependency(
  'weft',
  declare_dependency(link_with: libweft_static, include_directories: public_includes),
  static: true,
)
