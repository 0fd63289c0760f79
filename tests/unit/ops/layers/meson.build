layers_test = executable(
  'test_layers',
  ['large.c', 'layers.c', 'losses.c', 'products.c', 'test_layers.c', 'windows.c'],
  dependencies: ops_test_dep,
)
test('ops/layers', layers_test, suite: 'unit', timeout: 600)
