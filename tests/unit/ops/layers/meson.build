layers_test = executable(
  'test_layers',
  [
    'activations.c',
    'attention.c',
    'direct.c',
    'large.c',
    'layers.c',
    'losses.c',
    'products.c',
    'resampling.c',
    'sequences.c',
    'test_layers.c',
    'volumes.c',
    'windows.c',
  ],
  dependencies: ops_test_dep,
)
test('ops/layers', layers_test, suite: 'unit', timeout: 600)
