project(
  'fulmen',
  'cpp',
  version: '0.3.0',
  meson_version: '>=1.1',
  # Tests, examples and benchmarks are built only on request.
  default_options: ['auto_features=disabled', 'cpp_std=c++20', 'warning_level=3', 'debug=false', 'optimization=2'],
)

cpp = meson.get_compiler('cpp')
fs = import('fs')
python = find_program('python3')
discover = [python, files('tools/discover.py')]

# LibTorch has no pkg-config file, and Meson's CMake method loses libtorch_cpu.
search = run_command(python, files('tools/find_libtorch.py'), get_option('libtorch'), check: false)
if search.returncode() != 0
  error(search.stderr().strip())
endif
torch_root = search.stdout().split('\n')[0]
torch_flags = search.stdout().split('\n')[1] == '' ? [] : search.stdout().split('\n')[1].split('\t')
cuda_libraries = search.stdout().split('\n')[2].split()
if get_option('require_nccl') and cuda_libraries.length() == 0
  error(f'@torch_root@ has no CUDA, or the headers of CUDA and NCCL were not found. Set CUDA_HOME.')
endif
torch_lib = torch_root / 'lib'
torch_libraries = []
foreach name : ['torch_cpu', 'c10'] + cuda_libraries
  torch_libraries += cpp.find_library(name, dirs: torch_lib)
endforeach
libtorch = declare_dependency(
  compile_args: [
    '-isystem' + torch_root / 'include',
    '-isystem' + torch_root / 'include/torch/csrc/api/include',
    torch_flags,
  ],
  dependencies: torch_libraries,
  link_args: [
    '-Wl,-rpath,' + torch_lib,
    # Nothing calls libtorch itself, but it is what loads the CUDA kernels.
    host_machine.system() == 'linux' ? '-Wl,--push-state,--no-as-needed,@0@/libtorch.so,--pop-state'.format(torch_lib) : [],
  ],
)
summary({'LibTorch': torch_root, 'NCCL': cuda_libraries.length() > 0}, bool_yn: true)

# range-v3 has no pkg-config file either, and often lies on the include path already.
range_v3 = declare_dependency()
if not cpp.check_header('range/v3/version.hpp', dependencies: libtorch)
  range_v3 = dependency('range-v3', include_type: 'system')
endif

subdir('include/fulmen')

if meson.is_subproject()
  subdir_done()
endif

subdir('tools/packaging')

# Examples and benchmarks borrow the tests' precompiled header when there is one.
precompiled = declare_dependency()
example_programs = {}
onnxruntime = cpp.find_library('onnxruntime', required: false)
example_support = include_directories('examples')
foreach option, folder : {'tests': 'tests', 'examples': 'examples', 'benchmarks': 'bench'}
  wanted = get_option(option)
  zlib = dependency('zlib', include_type: 'system', required: wanted)
  if zlib.found()
    subdir(folder)
  endif
endforeach

if is_variable('register_examples')
  subdir('tests/examples')
endif
