# Built with the tests, so that they are linted and cannot rot.
executable(
  'floor',
  'floor.c',
  'turns.c',
  include_directories: root_include,
  dependencies: dependency('openssl'),
)
executable(
  'library',
  'library.c',
  'turns.c',
  include_directories: root_include,
  dependencies: client_shared_dep,
)
