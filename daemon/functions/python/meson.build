python_package = custom_target(
  'python_package',
  input: ['embed.py', python_extension],
  output: 'package.h',
  depfile: 'package.d',
  command: [
    find_program('python3'),
    '@INPUT@',
    meson.project_source_root() / 'client/python/tensord',
    '@OUTPUT@',
    '@DEPFILE@',
    get_option('prefix') / get_option('bindir'),
    get_option('prefix') / get_option('libdir'),
  ],
)

functions_sources += python_package
functions_sources += files(
  'awaiting.c',
  'call.c',
  'child.c',
  'codec.c',
  'derivative.c',
  'host.c',
  'inputs.c',
  'instance.c',
  'socket.c',
  'methods.c',
  'pool.c',
  'process.c',
  'saving.c',
)
