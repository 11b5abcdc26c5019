# ---- Against a mock socklnd peer ----

tcp_link = executable(
  'tcp-link',
  'backlog.c',
  'bad_input.c',
  'captured.c',
  'frames.c',
  'handshake.c',
  'main.c',
  'mock.c',
  include_directories: private_includes,
  dependencies: api_rig_dep,
)
foreach group : ['backlog', 'bad-input', 'captured', 'frames', 'handshake']
  test('tcp-' + group, tcp_link, args: group, suite: 'tcp', timeout: 180)
endforeach

test(
  'tcp-privilege',
  executable(
    'tcp-privilege',
    'mock.c',
    'privilege.c',
    include_directories: private_includes,
    dependencies: api_rig_dep,
  ),
  suite: 'tcp',
  timeout: 180,
)

test('tcp-ipv6', executable('tcp-ipv6', 'ipv6.c', dependencies: sim_world_dep), suite: 'tcp')

# ---- The tests of the public API, moved to tcp ----

as_tcp = shared_module(
  'as-tcp',
  'as_tcp.c',
  include_directories: [public_includes, private_includes],
  dependencies: cmocka.partial_dependency(compile_args: true),
)

# Left out: what is about credits, mailboxes, mappings or a refused GET, what names a shm NID or
# counts on a sink being asked first, and what takes long and shows nothing new.
omitted = {
  'contracts_buffers': 'a_stopped_*',
  'contracts_endings': '*_without_a_credit_* what_ends_unanswered_*',
  'contracts_guest': 'a_* an_* the_*',
  'contracts_isolation': '*_credits mailboxes_* a_killed_* scribbling_* *_a_region_*',
  'control': '',
  'lazy': 'waiting_puts_* a_long_put_* only_whole_*',
  'matching': 'an_unmatched_long_get_* each_of_100000_*',
  'peers': 'a_stopped_*',
  'pieces': 'a_gibibyte_* one_refused_*',
  'polling': 'arming_is_refused_* the_log_names_*',
  'threads': '*_in_any_wait_mode',
  'transfers': '',
  'workers': 'an_entry_matches_* an_unlink_reaches_* a_relayed_*',
}
foreach name, cases : omitted
  moved = environment({'LD_PRELOAD': as_tcp.full_path(), 'WEFT_TEST_OMIT': '*/lo */self ' + cases})
  # Filling each engine's untouched tables would take most of the time.
  moved.set('MALLOC_PERTURB_', '0')
  moved.append('ASAN_OPTIONS', 'verify_asan_link_order=0', separator: ':')
  test(
    'tcp-api-' + name,
    api_programs[name],
    env: moved,
    depends: as_tcp,
    suite: name == 'threads' ? ['tcp', 'threads'] : 'tcp',
    timeout: 180,
  )
endforeach
