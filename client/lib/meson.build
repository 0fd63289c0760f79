client_lib = static_library('td_client', 'constants.c', dependencies: base_dep)
client_dep = declare_dependency(
  link_with: client_lib,
  include_directories: include_directories('../include'),
  dependencies: base_dep,
)
