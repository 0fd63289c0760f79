test(
  'backward',
  executable(
    'test_backward',
    'backward.c',
    link_whole: backward_lib,
    dependencies: [fixture_dep, backward_dep],
  ),
  timeout: 600,
)
