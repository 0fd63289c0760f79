ops_sources += files('rules.c', 'settings.c', 'update.c')
ops_simd_sources += files('cpu.c')
