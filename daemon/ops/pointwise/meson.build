ops_sources += files('binary.c', 'comparison.c', 'conversion.c', 'ternary.c', 'unary.c')
