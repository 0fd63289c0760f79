ops_sources += files('composed.c', 'rules.c', 'settings.c', 'update.c')
ops_simd_sources += files('cpu.c')
