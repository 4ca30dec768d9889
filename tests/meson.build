catch2 = dependency('catch2-with-main', version: '>=3', include_type: 'system', required: wanted)
if not catch2.found()
  subdir_done()
endif

# Meson precompiles a header per target. An empty library makes it once, and the other targets borrow it.
is_clang = cpp.get_id() == 'clang'
suffix = is_clang ? '.pch' : '.gch'
pch_owner = static_library(
  'pch',
  custom_target(output: 'empty.cpp', command: ['touch', '@OUTPUT@']),
  cpp_pch: 'support/pch_root.hpp',
  cpp_args: is_clang ? ['-fpch-instantiate-templates'] : [],
  dependencies: [fulmen_dep, catch2],
  pic: false,
)
pch = custom_target(
  output: 'shared.hpp' + suffix,
  command: ['cp', pch_owner.full_path() + '.p' / 'pch_root.hpp' + suffix, '@OUTPUT@'],
  depends: pch_owner,
)
# ccache reads this file in place of the precompiled header, which differs from clone to clone.
fingerprint = custom_target(
  output: 'shared.hpp' + suffix + '.sum',
  command: [python, files('../tools/fingerprint.py')],
  capture: true,
  build_always_stale: true,
)
gcc_args = ['-fpch-deps', '-include', meson.current_build_dir() / 'shared.hpp']
precompiled = declare_dependency(
  compile_args: is_clang ? ['-include-pch', pch.full_path()] : gcc_args,
  sources: [pch, fingerprint],
  dependencies: catch2,
)

# Tests run in the source folder. An absolute path here would keep clones from sharing ccache's objects.
test_args = ['-DFULMEN_SOURCE_DIR="."', '-DFULMEN_PYTHON="@0@"'.format(python.full_path())]
mpi = dependency('ompi-c', include_type: 'system', required: false)
mpirun = find_program('mpirun', required: false)
if mpi.found() and mpirun.found()
  test_args += '-DFULMEN_MPIRUN="@0@"'.format(mpirun.full_path())
endif
needs = {'test': [fulmen_dep, precompiled, catch2, mpi, zlib], 'unit': [without_libtorch, catch2, zlib]}

# capture/registration_test.cpp loads these from the folder of the test program.
recording_libraries = []
foreach name, visibility : {'visible': 'default', 'hidden': 'hidden'}
  recording_libraries += shared_module(
    f'recording_@name@',
    'capture/libraries/recording.cpp',
    dependencies: fulmen_dep,
    gnu_symbol_visibility: visibility,
  )
endforeach

parts = {}
foreach kind, dependencies : needs
  sources = run_command(discover, 'tests', f'**/*_@kind@.cpp', check: true).stdout().split()
  if sources.length() == 0
    continue
  endif
  program = executable(
    f'all_@kind@s',
    sources,
    cpp_args: test_args,
    dependencies: dependencies,
    include_directories: example_support,
    link_depends: kind == 'test' ? recording_libraries : [],
  )
  test(kind, program, workdir: meson.project_source_root(), timeout: 1200)
  foreach source : sources
    foreach part : source.contains('/') ? [source, source.split('/')[0]] : [source]
      parts += {part: parts.get(part, []) + [program.extract_objects(source)]}
    endforeach
  endforeach
endforeach

# Each file and each folder can also be linked alone, from the same objects.
foreach part, objects : parts
  executable(
    'only_' + part.underscorify(),
    objects: objects,
    dependencies: [fulmen_dep, catch2, mpi, zlib],
    link_depends: part.startswith('capture') ? recording_libraries : [],
    link_language: 'cpp',
    build_by_default: false,
  )
endforeach
