# `base` needs libc alone, so that tensors, ops and autograd can use it.
base_lib = static_library(
  'td_base',
  'dtype.c',
  'error.c',
  'memory.c',
  'suggest.c',
  'text.c',
  include_directories: root_include,
)
base_dep = declare_dependency(link_with: base_lib, include_directories: root_include)
