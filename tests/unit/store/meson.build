test(
  'store',
  executable(
    'test_store',
    'store.c',
    link_whole: store_lib,
    dependencies: [fixture_dep, store_dep],
  ),
  timeout: 600,
)
