server_needs = [
  functions_dep,
  math_dep,
  dependency('jansson'),
  dependency('libevent_extra'),
  dependency('zlib'),
]
handlers = []
foreach row : import('fs').read('handlers.def').split('\nTD_HANDLER(')
  if not row.startswith('/*')
    handlers += 'handlers' / row.split(')')[0].split(',')[2].strip() + '.c'
  endif
endforeach
server_lib = static_library(
  'td_server',
  handlers,
  'handlers.c',
  'config.c',
  'connection.c',
  'daemon.c',
  'drain.c',
  'expiry.c',
  'handlers/support/evaluate.c',
  'handlers/support/fields.c',
  'handlers/support/keep.c',
  'handlers/support/leaves.c',
  'handlers/support/running.c',
  'handlers/support/target.c',
  'handlers/support/updates.c',
  'handlers/support/wait_queue.c',
  'launcher.c',
  'log.c',
  'machine.c',
  'monitoring/http.c',
  'monitoring/metrics.c',
  'monitoring/monitor.c',
  'monitoring/systemd.c',
  'quantity.c',
  'rendezvous.c',
  'server.c',
  'serving.c',
  'state/capture.c',
  'state/file.c',
  'state/lease.c',
  'state/install.c',
  'state/manifest.c',
  'state/read.c',
  'state/round.c',
  'state/sharing.c',
  'state/state.c',
  'state/directory.c',
  'state/verdict.c',
  'state/write.c',
  'stats.c',
  'trust.c',
  'worker.c',
  dependencies: server_needs,
)
server_dep = declare_dependency(link_with: server_lib, dependencies: server_needs)
