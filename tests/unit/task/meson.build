test(
  'task',
  executable(
    'test_task',
    'task.c',
    link_whole: task_lib,
    dependencies: [fixture_dep, task_dep],
  ),
  timeout: 600,
)
