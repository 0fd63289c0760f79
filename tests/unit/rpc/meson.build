test(
  'rpc',
  executable(
    'test_rpc',
    'rpc.c',
    link_whole: rpc_lib,
    dependencies: [fixture_dep, rpc_dep],
  ),
  timeout: 600,
)
