# Each folder is a static library, and includes only those listed before it.
subdir('tensor')
subdir('ops')
subdir('autograd')
subdir('task')
subdir('store')
subdir('rpc')
subdir('backward')
subdir('collectives')
subdir('functions')
subdir('server')

tensord = executable(
  'tensord',
  'main.c',
  dependencies: server_dep,
  install: true,
  install_dir: program_folder,
  install_rpath: get_option('bundle') ? '$ORIGIN' : '', # for OpenBLAS
)

# Beside the daemon, which looks for it there. It has the CUDA runtime in it, and finds cuBLAS by
# itself in the toolkit's usual place.
subdir('ops/cuda/module')
if nvcc.found()
  cuda_module = custom_target(
    input: cuda_objects,
    output: 'libtensord-cuda.so',
    command: [
      [nvcc, '-shared', '-arch=sm_80', '--no-device-link', '@INPUT@', '-o', '@OUTPUT@'],
      '-Xlinker=-z,defs,--exclude-libs,ALL,-rpath,/usr/local/cuda/lib64',
    ],
    install: get_option('cuda'),
    install_dir: 'lib' / 'tensord',
  )
  alias_target('cuda', cuda_module)
endif
