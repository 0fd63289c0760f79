ops_sources += files(
  'contractions.c',
  'extremes.c',
  'folds.c',
  'reduction.c',
  'scans.c',
  'statistics.c',
)
