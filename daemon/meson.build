# Each folder is a static library, and includes only those listed before it.
subdir('tensor')
subdir('ops')
subdir('autograd')
subdir('dist')
subdir('functions')
subdir('server')

tensord = executable('tensord', 'main.c', dependencies: server_dep, install: true)
