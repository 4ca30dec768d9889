google_benchmark = dependency('benchmark', include_type: 'system', required: wanted)
if not google_benchmark.found()
  subdir_done()
endif

foreach source : run_command(discover, 'bench', '*.cpp', check: true).stdout().split() + ['gpu/training.cpp']
  executable(
    fs.replace_suffix(source, '').underscorify(),
    source,
    cpp_args: [
      '-DFULMEN_SOURCE_DIR="@0@"'.format(meson.project_source_root()),
      '-DFULMEN_PYTHON="@0@"'.format(python.full_path()),
    ],
    dependencies: [fulmen_dep, precompiled, google_benchmark, zlib, extra_libraries],
    include_directories: example_support,
  )
endforeach
