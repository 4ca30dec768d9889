# [project]
project('consumer', 'cpp', default_options: ['cpp_std=c++20'])

executable('train', 'train.cpp', dependencies: dependency('fulmen', version: '>=0.3'))
# [/project]
