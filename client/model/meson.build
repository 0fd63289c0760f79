model_sources = files(
  'archive/export.c',
  'archive/members.c',
  'archive/table.c',
  'model.c',
  'place/batch.c',
  'place/batch_rules.c',
  'place/blocks.c',
  'place/cuts.c',
  'place/instructions.c',
  'place/micro_batches.c',
  'place/place.c',
  'place/rows.c',
  'place/sequence.c',
  'place/stages.c',
  'place/ties.c',
  'place/work.c',
  'prepare.c',
  'weights/names.c',
  'weights/precision.c',
  'weights/stream.c',
  'weights/supply.c',
  'weights/uses.c',
)

model_needs = [common_dep, formats_dep]
model_lib = static_library('td_model', model_sources, dependencies: model_needs)
model_dep = declare_dependency(link_with: model_lib, dependencies: model_needs)
