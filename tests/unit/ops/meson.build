ops_test_lib = static_library('td_ops_test', 'calls.c', 'words.c', dependencies: [test_dep, ops_dep])
ops_test_dep = declare_dependency(link_with: ops_test_lib, dependencies: [test_dep, ops_dep])

# The framework, pointwise ops and reductions.
ops_tests = ['samples', 'binding', 'tape', 'pointwise', 'reductions', 'kernels', 'gemm', 'narrow']

# `ninja ops-reference` writes the page, and the test fails while it is stale.
reference = executable('reference', 'reference.c', dependencies: ops_dep)
reference_page = meson.project_source_root() / 'docs' / 'ops.md'
run_target('ops-reference', command: [reference, 'write', reference_page])
test('ops/reference', reference, args: ['check', reference_page], suite: 'unit')

# Shapes, indexing, sorting, creation, random and optimizers.
subdir('shapes')

# Products, layers and losses.
subdir('layers')

# It counts the times that ops ask whether they are cancelled.
cancelling = executable(
  'test_cancelling',
  'cancelling.c',
  dependencies: ops_test_dep,
  link_args: '-Wl,--wrap=td_runtime_cancelled',
)
test('ops/cancelling', cancelling, suite: ['unit', 'slow'], timeout: 600)

# Each NAME.c is a program of its own.
foreach name : ops_tests
  program = executable('test_' + name, name + '.c', dependencies: ops_test_dep)
  test('ops/' + name, program, suite: 'unit', timeout: 600)
endforeach
