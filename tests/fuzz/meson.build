# The code under test is built again with these flags, so the rest of the build stays as it is.
if cc.get_id() != 'clang'
  error('the fuzz targets need clang: set CC=clang')
endif
fuzz_flags = ['-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all']

fuzzed_lib = static_library(
  'td_fuzzed',
  formats_sources,
  'checks.c',
  '../../common/dtype.c',
  '../../common/suggest.c',
  '../../common/text.c',
  c_args: fuzz_flags,
  include_directories: include_directories('../../client/formats'),
  dependencies: formats_needs,
)

foreach name : ['npy', 'npz', 'safetensors', 'idx', 'csv', 'json', 'literal']
  executable(
    'fuzz-' + name,
    name == 'literal' ? 'literal.c' : 'reader.c',
    c_args: fuzz_flags + ['-DFUZZED_FORMAT=TD_FILE_' + name.to_upper()],
    link_args: fuzz_flags,
    link_with: fuzzed_lib,
    dependencies: formats_needs,
  )
endforeach
