cli11 = dependency('CLI11', include_type: 'system', required: wanted)
if not cli11.found()
  subdir_done()
endif

foreach source : run_command(discover, 'examples', '*.cpp', check: true).stdout().split()
  executable(fs.stem(source), source, dependencies: [fulmen_dep, precompiled, cli11, zlib])
endforeach
