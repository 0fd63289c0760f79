scripted_worker = executable('scripted_worker', 'scripted_worker.c', dependencies: common_dep)

# As a user builds it: with the public header and the shared library, and nothing else.
c_example = executable(
  'gradient',
  '../../../examples/c/gradient.c',
  dependencies: client_shared_dep,
)
executable('all_reduce', '../../../examples/c/all_reduce.c', dependencies: client_shared_dep)

test(
  'client',
  executable(
    'test_client',
    'fixture.c',
    'references.c',
    'requests.c',
    'transfers.c',
    'values.c',
    'waiting.c',
    c_args: [
      '-DDAEMON="@0@"'.format(tensord.full_path()),
      '-DSCRIPTED_WORKER="@0@"'.format(scripted_worker.full_path()),
      '-DEXAMPLE="@0@"'.format(c_example.full_path()),
    ],
    dependencies: [test_dep, client_dep],
  ),
  depends: [tensord, scripted_worker, c_example],
  timeout: 600,
)
