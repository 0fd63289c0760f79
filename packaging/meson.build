# What is installed besides the programs, the library and the units.
datadir = get_option('datadir')

foreach program : get_option('daemon') ? ['tensorctl', 'tensord'] : ['tensorctl']
  install_data(
    'completions' / program + '.bash',
    rename: program,
    install_dir: datadir / 'bash-completion/completions',
  )
  install_data(
    'completions' / program + '.zsh',
    rename: '_' + program,
    install_dir: datadir / 'zsh/site-functions',
  )
  install_data('completions' / program + '.fish', install_dir: datadir / 'fish/vendor_completions.d')
endforeach

if get_option('daemon')
  install_subdir(
    '../examples',
    install_dir: datadir / 'tensord',
    exclude_directories: [
      'common/__pycache__',
      'gpt2/__pycache__',
      'llm/__pycache__',
      'pytorch-stage/__pycache__',
      'rpc/__pycache__',
    ],
  )
  install_subdir('../docs', install_dir: datadir / 'doc/tensord')
  install_data('../README.md', install_dir: datadir / 'doc/tensord')
endif

subdir('man')
