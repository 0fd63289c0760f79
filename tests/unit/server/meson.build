test(
  'server',
  executable(
    'test_server',
    'server.c',
    link_whole: server_lib,
    dependencies: [fixture_dep, server_dep],
  ),
  timeout: 600,
)
