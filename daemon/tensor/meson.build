tensor_needs = [base_dep, threads_dep]
tensor_lib = static_library(
  'td_tensor',
  'blocks.c',
  'pool.c',
  'runtime.c',
  'tensor.c',
  dependencies: tensor_needs,
)
tensor_dep = declare_dependency(link_with: tensor_lib, dependencies: tensor_needs)
