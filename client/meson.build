subdir('formats')
subdir('lib')
