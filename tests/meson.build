subdir('unit')
if get_option('fuzz')
  subdir('fuzz')
endif
subdir('cuda')
subdir('bench/players')
