test(
  'place',
  executable(
    'test_place',
    'cuts.c',
    'fixture.c',
    'hostile.c',
    'micro_batches.c',
    dependencies: [test_dep, model_dep],
  ),
  timeout: 120,
)
