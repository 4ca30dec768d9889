# [project]
project('line', 'cpp', 'fortran')

subproject('fulmen')
executable('line', 'line.f90', dependencies: dependency('fulmen-fortran'))
# [/project]
