shapes_tests = files(
  'advanced_indexing.c',
  'creation.c',
  'extremes.c',
  'indexing.c',
  'main.c',
  'optimizers.c',
  'random.c',
  'shapes.c',
  'sorting.c',
)
program = executable('test_shapes', shapes_tests, dependencies: ops_test_dep)
test('ops/shapes', program, suite: 'unit', timeout: 600)
