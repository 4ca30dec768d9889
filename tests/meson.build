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
  dependencies: [fulmen_prebuilt_dep.partial_dependency(compile_args: true, includes: true), catch2],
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
  dependencies: [fulmen_prebuilt_dep, catch2],
)

# Tests run in the source folder. An absolute path here would keep clones from sharing ccache's objects.
test_args = ['-DFULMEN_SOURCE_DIR="."', '-DFULMEN_PYTHON="@0@"'.format(python.full_path())]
mpi = dependency('ompi-c', include_type: 'system', required: false)
mpirun = find_program('mpirun', required: false)
if mpi.found() and mpirun.found()
  test_args += '-DFULMEN_MPIRUN="@0@"'.format(mpirun.full_path())
endif
onnx_libraries = []
if fulmen_onnx_dep.found() and onnxruntime.found()
  onnx_libraries = [fulmen_onnx_dep, onnxruntime]
  test_args += '-DFULMEN_ONNX_RUNTIME'
endif
needs = {
  'test': [fulmen_dep, precompiled, catch2, mpi, zlib, onnx_libraries, extra_libraries],
  'unit': [without_libtorch, catch2, zlib],
  'device': [fulmen_dep, precompiled, catch2],  # a program of its own, since the stand-in changes LibTorch for good
}

# policies/compiled/registration_test.cpp loads these from the folder of the test program.
recording_libraries = []
foreach name, visibility : {'visible': 'default', 'hidden': 'hidden'}
  recording_libraries += shared_module(
    f'recording_@name@',
    'policies/compiled/libraries/recording.cpp',
    dependencies: fulmen_dep,
    gnu_symbol_visibility: visibility,
  )
endforeach

# Gloo's class is declared by hand, and a wrong layout would show only when optimized. The precompiled header of an
# unoptimized build serves Clang all the same. The kernels are optimized as part of the prebuilt library.
optimized_sources = ['comm/communicator_test.cpp']
optimized = static_library(
  'optimized',
  optimized_sources,
  cpp_args: [test_args, is_clang ? ['-Xclang', '-fno-validate-pch'] : ['-Wno-invalid-pch']],
  dependencies: needs['test'],
  override_options: ['optimization=2'],
  pic: false,
)

grouping = [python, files('../tools/grouping.py')]
parts = {}
foreach kind, dependencies : needs
  sources = run_command(discover, 'tests', f'**/*_@kind@.cpp', check: true).stdout().split()
  alone = static_library(
    f'single_@kind@s',
    sources,
    cpp_args: test_args,
    dependencies: dependencies,
    include_directories: example_support,
    pic: false,
    build_by_default: false,
  )
  plain_sources = []
  foreach source : sources
    object = (source in optimized_sources ? optimized : alone).extract_objects(source)
    plain_sources += source in optimized_sources ? [] : [source]
    part = ''
    foreach name : source.split('/')
      part = part / name
      parts += {part: parts.get(part, []) + [object]}
    endforeach
  endforeach

  # Files that are compiled together load LibTorch's syntax tree once, and share their instantiations.
  units = []
  foreach line : run_command(grouping, 'split', plain_sources, check: true).stdout().strip().split('\n')
    units += line.split().length() == 1 ? line : custom_target(
      output: '@0@_@1@.cpp'.format(kind, units.length()),
      command: [grouping, 'unit', line.split()],
      depend_files: line.split(),
      capture: true,
    )
  endforeach
  program = executable(
    f'all_@kind@s',
    units,
    objects: kind == 'test' ? optimized.extract_objects(optimized_sources) : [],
    cpp_args: test_args,
    dependencies: dependencies,
    include_directories: example_support,
    link_depends: kind == 'test' ? recording_libraries : [],
  )
  test(kind, program, workdir: meson.project_source_root(), timeout: 1200)
endforeach

# Each file and each folder can also be built alone. The folders of release 0.1.0 keep their names.
earlier_names = {
  'accelerators': ['protocol'],
  'capture': ['policies/compiled'],
  'checkpoint': ['io', 'callbacks', 'trainer'],
  'core': ['base'],
  'distributed': ['comm', 'policies/distributed'],
  'hooks': ['protocol'],
  'ipu': ['policies/ipu'],
  'loops': ['trainer'],
  'precision': ['policies/precision'],
  'strategies': ['policies/distributed'],
}
foreach earlier, folders : earlier_names
  foreach folder : folders
    parts += {earlier: parts.get(earlier, []) + parts[folder]}
  endforeach
endforeach
foreach part, objects : parts
  executable(
    'only_' + part.underscorify(),
    objects: objects,
    dependencies: [fulmen_dep, catch2, mpi, zlib, onnx_libraries, extra_libraries],
    link_with: part.endswith('_unit.cpp') ? [] : prebuilt_library,
    link_depends: earlier_names.get(part, [part])[0].startswith('policies') ? recording_libraries : [],
    link_language: 'cpp',
    build_by_default: false,
  )
endforeach

# Programs that were written for earlier releases, as one that runs the file that its argument names.
released = run_command(discover, 'tests', 'released/*/*.cpp', check: true).stdout().split()
executable(
  'released_programs',
  custom_target(output: 'released.cpp', command: [grouping, 'program', released], depend_files: released, capture: true),
  dependencies: needs['test'],
)
