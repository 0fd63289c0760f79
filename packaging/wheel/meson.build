# The programs lie in the Python package, with their libraries. What goes on PATH leads to them.
foreach program : get_option('daemon') ? ['tensorctl', 'tensord'] : ['tensorctl']
  executable(program, 'launcher.c', c_args: '-DPROGRAM="@0@"'.format(program), install: true)
endforeach

if not get_option('bundle')
  subdir_done()
endif

# auditwheel does not see a library that is loaded at run time. This one has only what the worker
# calls, which leaves out LAPACK, and with it Fortran's libraries.
custom_target(
  input: 'openblas.ld',
  output: 'libopenblas.so.0',
  command: [
    [cc.cmd_array(), '-shared', '-s', '-o', '@OUTPUT@', '@INPUT@'],
    [blas_dep.get_variable('libdir') / 'libopenblas.a', '-lm', '-pthread'],
    '-Wl,-soname,libopenblas.so.0,-z,defs,-z,noexecstack',
  ],
  install: true,
  install_dir: program_folder,
)

licences = {
  'event': 'libevent-dev',
  'jansson': 'libjansson-dev',
  'lua': 'liblua5.4-dev',
  'openblas': 'libopenblas-pthread-dev',
  'openssl': 'libssl-dev',
  'protobuf-c': 'libprotobuf-c-dev',
  'sleef': 'libsleef-dev',
  'uthash': 'uthash-dev',
}
foreach library, package : licences
  install_data(
    '/usr/share/doc' / package / 'copyright',
    rename: library + '.txt',
    install_dir: program_folder / 'licenses',
  )
endforeach
