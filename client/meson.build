subdir('formats')
subdir('model')
subdir('lib')
subdir('python')

# Declared here, so that it is built as client/tensorctl.
subdir('cli')
tensorctl = executable(
  'tensorctl',
  cli_sources,
  dependencies: [client_dep, formats_dep],
  install: true,
  install_dir: program_folder,
)
