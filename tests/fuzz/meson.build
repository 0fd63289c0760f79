# Without libFuzzer, some targets replay files, so that the tests can keep them working.
fuzz = get_option('fuzz')
fuzz_main = fuzz ? [] : ['replay.c']
fuzz_link = fuzz ? ['-fsanitize=fuzzer'] : []

wrapped = {'frames': ['SSL_do_handshake', 'SSL_read_ex', 'SSL_write_ex', 'connect']}
untraced = []
foreach name : ['cmp1', 'cmp4', 'cmp8', 'const_cmp1', 'const_cmp4', 'const_cmp8']
  untraced += '__sanitizer_cov_trace_' + name
endforeach
wrapped += {'commands': wrapped['frames'] + untraced}

foreach name, sources : {
  'frames': ['frames.c'],
  'commands': ['commands.c', 'mutator.c', 'comparisons.c'],
}
  executable(
    'fuzz-' + name,
    [sources, fuzz_main, 'plaintext.c', 'workers.c'],
    link_args: fuzz_link + ['-Wl,--wrap=' + ',--wrap='.join(wrapped[name])],
    dependencies: server_dep,
  )
endforeach

executable('fuzz-archive', ['archive.c', fuzz_main], link_args: fuzz_link, dependencies: model_dep)
executable('fuzz-program', ['program.c', fuzz_main], link_args: fuzz_link, dependencies: functions_dep)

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
