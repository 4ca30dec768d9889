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
  cpp_args: cpp.get_supported_arguments('-fpch-instantiate-templates'),
  cpp_pch: 'support/pch_root.hpp',
  dependencies: [headers, catch2],
  pic: false,
)
pch = custom_target(
  output: 'shared.hpp' + suffix,
  command: ['cp', pch_owner.full_path() + '.p' / 'pch_root.hpp' + suffix, '@OUTPUT@'],
  depends: pch_owner,
)
gcc_args = ['-fpch-deps', '-include', meson.current_build_dir() / 'shared.hpp']
precompiled = declare_dependency(
  compile_args: is_clang ? ['-include-pch', pch.full_path()] : gcc_args,
  link_args: cpp.get_supported_link_arguments(is_clang ? '-fuse-ld=lld' : []),
  sources: pch,
  dependencies: [headers, catch2],
)

# Tests run in the source folder.
root = meson.project_source_root()
test_args = ['-DFULMEN_SOURCE_DIR="."', '-DFULMEN_PYTHON="@0@"'.format(python.full_path())]
mpirun = find_program('mpirun', required: false)
if mpi.found() and mpirun.found()
  test_args += '-DFULMEN_MPIRUN="@0@"'.format(mpirun.full_path())
endif
if 'onnx' in parts and onnxruntime.found()
  test_args += '-DFULMEN_ONNX_RUNTIME'
endif

test_env = environment({
  'OMP_NUM_THREADS': '1',  # the cores are busy with other tests
  'PYTHONPATH': root / 'tools' + ':' + root / 'tools/lint',
})
test_env.prepend('UBSAN_OPTIONS', 'print_stacktrace=1')
test_env.prepend('LSAN_OPTIONS', f'suppressions="@root@/tools/leaks.supp":print_suppressions=0')
# LibTorch and OpenMP are not instrumented, so TSan would see their accesses through libc but not their atomics.
# Archer tells it when OpenMP's threads start and join. conda-forge has renamed it, so that it loads only on request.
if '-fsanitize=thread' in get_option('cpp_args')
  test_env.prepend('TSAN_OPTIONS', 'halt_on_error=1:ignore_noninstrumented_modules=1')
  test_env.set('OMP_TOOL_LIBRARIES', torch_lib / 'libarcher.so.bak')
endif
with_mlflow = files('../tools/mlflow_server.py')

choice = get_option('test_choice')
chosen = {}
foreach pattern : ['**/*_test.cpp', 'devices/*_device.cpp', 'compile_fail/*.cpp', '*/*_test.py']
  found = []
  foreach file : run_command(discover, 'tests', pattern, check: true).stdout().split()
    found += choice == '' or file == choice or file.startswith(choice + '/') ? file : []
  endforeach
  chosen += {pattern: found}
endforeach

# policies/compiled/registration_test.cpp loads these from the folder of the test program.
recording_libraries = []
foreach name, visibility : {'visible': 'default', 'hidden': 'hidden'}
  recording_libraries += shared_module(
    f'recording_@name@',
    'policies/compiled/libraries/recording.cpp',
    dependencies: parts['engine'],
    gnu_symbol_visibility: visibility,
    build_by_default: false,
  )
endforeach

# Files that are compiled together load LibTorch's syntax tree once, and share their instantiations. These cannot be.
loners = ['callbacks/watching_test.cpp', 'export/onnx_test.cpp']
settings = {
  'cpp_args': test_args,
  'dependencies': [every_part, precompiled, mpi, zlib, onnxruntime],
  'include_directories': example_support,
  'build_by_default': false,
}
together = []
alone = []
foreach file : chosen['**/*_test.cpp']
  together += file in loners ? [] : file
  alone += file in loners ? static_library(fs.stem(file), file, pic: false, kwargs: settings) : []
endforeach
programs = {}
if chosen['**/*_test.cpp'].length() > 0
  programs += {'**/*_test.cpp': executable(
    choice == '' ? 'all_tests' : 'chosen_tests',
    together,
    link_whole: alone,
    link_language: 'cpp',
    override_options: ['unity=on', 'unity_size=9'],
    kwargs: settings,
  )}
endif
# A program of its own, since the stand-in changes LibTorch for good.
programs += {'devices/*_device.cpp': executable(
  'all_devices',
  run_command(discover, 'tests', 'devices/*_device.cpp', check: true).stdout().split(),
  override_options: ['unity=on', 'unity_size=9'],
  kwargs: settings,
)}

foreach pattern, program : programs
  foreach file : chosen[pattern]
    arguments = ['--filenames-as-tags', '[#@0@]~[.]'.format(fs.stem(file)), '--order=decl', '--warn=NoAssertions', '--allow-running-no-tests']
    has_server = file.contains('mlflow')
    test(
      file,
      has_server ? python : program,
      args: has_server ? [with_mlflow, program, arguments] : arguments,
      depends: file.contains('registration') ? recording_libraries : [],
      env: test_env,
      suite: 'catch2',
      timeout: 1200,
      workdir: root,
    )
  endforeach
endforeach

foreach name : run_command(discover, 'tests/fuzz/cases', '*', check: true).stdout().split()
  executable(
    f'fuzz_@name@',
    'fuzz/fuzzer.cpp',
    cpp_args: [f'-DFULMEN_FUZZER=@name@', f'-DFULMEN_FUZZER_HEADER="fuzz/@name@.hpp"'],
    link_args: '-fsanitize=fuzzer',
    dependencies: [parts.get({'config': 'config', 'arrays': 'files', 'table': 'files', 'ipu_config': 'ipu', 'exported': 'exported_module'}.get(name, 'core'), []), zlib],
    include_directories: example_support,
    build_by_default: false,
  )
endforeach

# The rest needs the tools of `dev`'s environment.
if not find_program('clang++', required: false).found() or run_command('printenv', 'FULMEN_CACHE', check: false).returncode() != 0
  subdir_done()
endif
slow = {'env': test_env, 'priority': 1, 'timeout': 2400, 'workdir': root}
if chosen['compile_fail/*.cpp'].length() > 0
  arguments = [files('../tools/compile_fail.py'), meson.project_build_root(), chosen['compile_fail/*.cpp']]
  test('compile_fail', python, args: arguments, depends: pch, protocol: 'tap', suite: 'mistakes', kwargs: slow)
endif
foreach script : chosen['*/*_test.py']
  test(script, python, args: files(script), suite: 'scripts', kwargs: slow)
endforeach
if choice in ['', 'examples']
  register_examples = true
endif
