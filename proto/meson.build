protobuf_c_dep = dependency('libprotobuf-c')

proto_sources = []
proto_headers = []
foreach name : ['tensord', 'program']
  generated = custom_target(
    name + '.pb-c',
    input: name + '.proto',
    output: [name + '.pb-c.c', name + '.pb-c.h'],
    command: [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'],
  )
  proto_sources += generated
  proto_headers += generated[1]
endforeach

proto_lib = static_library('td_proto', proto_sources, dependencies: protobuf_c_dep)
proto_dep = declare_dependency(
  link_with: proto_lib,
  sources: proto_headers,
  include_directories: root_include,
  dependencies: protobuf_c_dep,
)
