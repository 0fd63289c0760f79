model_sources = files(
  'model.c',
  'place/blocks.c',
  'place/cuts.c',
  'place/instructions.c',
  'place/place.c',
  'place/sequence.c',
  'place/stages.c',
  'place/ties.c',
  'place/work.c',
)

model_needs = [common_dep, formats_dep]
model_lib = static_library('td_model', model_sources, dependencies: model_needs)
model_dep = declare_dependency(link_with: model_lib, dependencies: model_needs)
