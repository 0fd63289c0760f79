# One Check program for each folder. A program defines td_test_suites(); see main.h.
test_main_lib = static_library(
  'td_test_main',
  'main.c',
  dependencies: [base_dep, dependency('check')],
)
test_dep = declare_dependency(
  link_with: test_main_lib,
  dependencies: [base_dep, dependency('check'), math_dep],
)

subdir('common')
subdir('formats')
subdir('client')
subdir('place')
subdir('tensor')
subdir('ops')
subdir('autograd')

# Each of these links the whole of its layer, and of the others only those below it. So a layer that
# calls upwards does not link.
subdir('fixture')
subdir('task')
subdir('store')
subdir('rpc')
subdir('backward')
subdir('functions')
subdir('server')
