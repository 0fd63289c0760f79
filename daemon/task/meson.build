task_lib = static_library(
  'td_task',
  'clocks.c',
  'offload.c',
  'queue.c',
  'recording.c',
  'scheduler.c',
  'span.c',
  'task.c',
  dependencies: [autograd_dep, common_dep],
)
task_dep = declare_dependency(link_with: task_lib, dependencies: [autograd_dep, common_dep])
