# The pages are made from what the built programs say of themselves, so those must be able to run.
runs_plainly = (
  meson.can_run_host_binaries() and get_option('b_sanitize') == 'none' and not get_option('fuzz')
)
man_option = get_option('man').require(
  runs_plainly,
  error_message: 'the man pages need a native build without sanitizers',
)
scdoc = find_program('scdoc', native: true, required: man_option)
if not scdoc.found()
  subdir_done()
endif

man_pages = {'tensorctl.1': tensorctl, 'tensord-cluster.conf.5': tensorctl}
if get_option('daemon')
  man_pages += {'tensord.8': tensord, 'tensord.conf.5': tensord}
endif
foreach page, program : man_pages
  custom_target(
    page,
    input: ['write_page.py', page + '.scd'],
    output: page,
    command: [find_program('python3'), '@INPUT@', program, scdoc, '@OUTPUT@'],
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
  )
endforeach
