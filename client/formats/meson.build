powers_of_ten = custom_target(
  'powers_of_ten',
  command: [find_program('powers_of_ten.py')],
  output: 'powers_of_ten.inc',
  capture: true,
)

formats_sources = files(
  'array.c',
  'csv/cell.c',
  'csv/columns.c',
  'csv/delimiter.c',
  'csv/header.c',
  'csv/marks.c',
  'csv/read.c',
  'csv/rows.c',
  'csv/write.c',
  'detect.c',
  'digits.c',
  'excerpt.c',
  'format.c',
  'idx.c',
  'inflate.c',
  'input.c',
  'json.c',
  'literal.c',
  'npy.c',
  'npz_read.c',
  'npz_write.c',
  'number.c',
  'output.c',
  'preview.c',
  'print.c',
  'reader.c',
  'safetensors.c',
  'scanner.c',
  'source.c',
  'system.c',
  'tensor_names.c',
  'transpose.c',
  'values.c',
  'writer.c',
) + [powers_of_ten]

formats_needs = [base_dep, dependency('zlib'), math_dep, threads_dep]
formats_lib = static_library('td_formats', formats_sources, dependencies: formats_needs)
formats_dep = declare_dependency(link_with: formats_lib, dependencies: formats_needs)
