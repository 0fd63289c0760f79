# The daemon embeds the extension, and a client alone can do without Python.
python = import('python').find_installation()
python_dep = python.dependency(
  include_type: 'system',
  required: get_option('daemon') or get_option('wheel'),
)
if not python_dep.found()
  subdir_done()
endif
site_packages = python.get_install_dir(pure: false)

# It links with neither Python nor the client library. Python has no sanitizer runtime.
plain = ['-fno-sanitize=all']
plain += get_option('fuzz') ? ['-fno-sanitize=fuzzer-no-link'] : []
python_extension = shared_module(
  '_core',
  'core/arguments.c',
  'core/arrays.c',
  'core/finalizer.c',
  'core/future.c',
  'core/handle.c',
  'core/module.c',
  'core/numbers.c',
  'core/objects.c',
  'core/options.c',
  'core/request.c',
  'core/results.c',
  'core/sending.c',
  'core/session.c',
  name_prefix: '',
  name_suffix: 'abi3.so',
  c_args: plain,
  link_args: plain,
  include_directories: [root_include, include_directories('../include')],
  dependencies: [python_dep.partial_dependency(compile_args: true, includes: true), threads_dep],
  install: get_option('wheel'),
  install_dir: site_packages / 'tensord',
)
if not get_option('wheel')
  subdir_done()
endif

# What else a wheel holds: the package, and in it a client library of its own.
install_subdir(
  'tensord',
  install_dir: site_packages,
  exclude_directories: ['__pycache__', 'host/__pycache__', 'llm/__pycache__', 'torch/__pycache__'],
)
shared_module(
  'tensord',
  kwargs: client_shared_parts,
  override_options: ['b_lundef=true'],
  install: true,
  install_dir: site_packages / 'tensord',
)
