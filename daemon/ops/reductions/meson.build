ops_sources += files('extremes.c', 'folds.c', 'reduction.c', 'statistics.c')
