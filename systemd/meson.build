# systemd looks in lib/systemd and lib/sysusers.d under /usr and /usr/local, whatever libdir is.
configure_file(
  input: 'tensord@.service.in',
  output: 'tensord@.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: 'lib/systemd/system',
)
install_data('tensord@.socket', install_dir: 'lib/systemd/system')
install_data('tensord.sysusers', rename: 'tensord.conf', install_dir: 'lib/sysusers.d')
install_data(
  'alerts.yml',
  'gpu.conf',
  'python.conf',
  'worker.conf',
  install_dir: get_option('datadir') / 'tensord',
)
