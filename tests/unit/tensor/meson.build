foreach name : ['memory', 'threads']
  program = executable('test_' + name, name + '.c', dependencies: [test_dep, tensor_dep])
  test('tensor/' + name, program, suite: 'unit', timeout: 300)
endforeach
