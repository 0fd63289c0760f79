test(
  'autograd',
  executable('test_autograd', 'pass.c', dependencies: [test_dep, autograd_dep]),
  timeout: 600,
)
