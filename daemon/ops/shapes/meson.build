ops_sources += files('views.c')
