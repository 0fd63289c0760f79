model_sources = files(
  'model.c',
)

model_needs = [common_dep, formats_dep]
model_lib = static_library('td_model', model_sources, dependencies: model_needs)
model_dep = declare_dependency(link_with: model_lib, dependencies: model_needs)
