test(
  'formats',
  executable(
    'test_formats',
    'binary.c',
    'csv.c',
    'fixture.c',
    'json.c',
    'literal.c',
    'npz.c',
    'print.c',
    'stream.c',
    'text.c',
    'writer.c',
    dependencies: [test_dep, formats_dep],
  ),
  timeout: 600,
)
