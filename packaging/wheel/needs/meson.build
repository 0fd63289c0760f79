# pip installs no system packages. So this names all that are missing, where meson stops at the first.
missing = []
has_compiler = add_languages('c', native: false, required: false)
if not has_compiler
  missing += ['gcc', 'libc6-dev']
endif
foreach program, package : {'pkg-config': 'pkg-config', 'protoc-c': 'protobuf-c-compiler'}
  if not find_program(program, required: false).found()
    missing += package
  endif
endforeach

libraries = {
  'libevent-dev': ['libevent_core'],
  'libprotobuf-c-dev': ['libprotobuf-c'],
  'libssl-dev': ['openssl'],
  'zlib1g-dev': ['zlib'],
}
headers = {'python3-dev': import('python').find_installation().get_path('include') / 'Python.h'}
headers += {'uthash-dev': 'uthash.h'}
if get_option('daemon')
  libraries += {
    'libjansson-dev': ['jansson'],
    'liblua5.4-dev': ['lua5.4', 'lua-5.4', 'lua54', 'lua'],
    'libopenblas-pthread-dev': [get_option('blas')],
    'libsleef-dev': ['sleef'],
  }
endif
foreach package, names : libraries
  if not dependency(names, required: false).found()
    missing += package
  endif
endforeach
foreach package, header : headers
  if has_compiler
    found = meson.get_compiler('c').has_header(header)
  else
    found = import('fs').is_file('/usr/include' / header)
  endif
  if not found
    missing += package
  endif
endforeach

if missing.length() > 0
  error(
    'building tensord needs system packages that are missing. On Debian and Ubuntu, run\n\n   ',
    'sudo apt install',
    ' '.join(missing) + '\n\nand elsewhere install their equivalents. A built wheel needs none.',
  )
endif
