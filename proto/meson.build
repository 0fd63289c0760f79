protobuf_c_dep = dependency('libprotobuf-c')

proto_sources = custom_target(
  'tensord.pb-c',
  input: 'tensord.proto',
  output: ['tensord.pb-c.c', 'tensord.pb-c.h'],
  command: [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'],
)

proto_lib = static_library('td_proto', proto_sources, dependencies: protobuf_c_dep)
proto_dep = declare_dependency(
  link_with: proto_lib,
  sources: proto_sources[1],
  include_directories: root_include,
  dependencies: protobuf_c_dep,
)
