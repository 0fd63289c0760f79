# Without libFuzzer, the worker's targets replay files, so that the tests can keep them working.
fuzz = get_option('fuzz')
fuzz_main = fuzz ? [] : ['replay.c']
fuzz_link = fuzz ? ['-fsanitize=fuzzer'] : []

foreach name, sources : {'frames': ['frames.c'], 'commands': ['commands.c', 'mutator.c']}
  executable(
    'fuzz-' + name,
    [sources, fuzz_main, 'plaintext.c', 'workers.c'],
    link_args: fuzz_link + ['-Wl,--wrap=SSL_do_handshake,--wrap=SSL_read_ex,--wrap=SSL_write_ex'],
    dependencies: server_dep,
  )
endforeach

if not fuzz
  subdir_done()
endif

foreach name : ['npy', 'npz', 'safetensors', 'idx', 'csv', 'json', 'literal']
  executable(
    'fuzz-' + name,
    [name == 'literal' ? 'literal.c' : 'reader.c', 'checks.c'],
    c_args: '-DFUZZED_FORMAT=TD_FILE_' + name.to_upper(),
    link_args: fuzz_link,
    dependencies: formats_dep,
  )
endforeach
