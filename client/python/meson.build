# What a wheel holds: the package, and in it a client library of its own.
site_packages = import('python').find_installation().get_install_dir(pure: false)

install_subdir(
  'tensord',
  install_dir: site_packages,
  exclude_directories: ['__pycache__', 'host/__pycache__', 'torch/__pycache__'],
)
shared_module(
  'tensord',
  kwargs: client_shared_parts,
  override_options: ['b_lundef=true'],
  install: true,
  install_dir: site_packages / 'tensord',
)
