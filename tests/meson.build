subdir('unit')
subdir('fuzz')
subdir('cuda')
subdir('bench/drivers')
