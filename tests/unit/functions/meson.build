test(
  'functions',
  executable(
    'test_functions',
    'functions.c',
    link_whole: functions_lib,
    dependencies: [fixture_dep, functions_dep],
  ),
  timeout: 600,
)
