subdir('lib')
