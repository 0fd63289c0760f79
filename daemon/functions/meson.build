functions_sources = files('function.c', 'getitem.c')
functions_needs = [collectives_dep]
subdir('lua')
subdir('program')
subdir('python')

functions_lib = static_library('td_functions', functions_sources, dependencies: functions_needs)
functions_dep = declare_dependency(link_with: functions_lib, dependencies: functions_needs)
