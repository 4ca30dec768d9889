# The headers' libraries, and then those that only the compiled parts include.
headers = declare_dependency(
  include_directories: '..',
  dependencies: [
    libtorch,
    dependency('fmt', version: '>=9', include_type: 'system'),
    dependency('nlohmann_json', version: '>=3.11', include_type: 'system'),
    dependency('threads'),
    range_v3,
  ],
)
plumbing = []
foreach name : ['libhwy', 'libisal', 'libpng', 'libzip']
  plumbing += dependency(name, method: 'pkg-config', include_type: 'system')
endforeach
cpp.has_header('utf8.h', dependencies: [libtorch, plumbing], required: true)

# What only one header needs. ONNX has no pkg-config file, and Boost.PFR is only headers.
further = {}
foreach part, names : {'onnx': ['protobuf'], 'files': ['arrow'], 'config': ['yaml-cpp', 'magic_enum'], 'mlflow': ['libcurl']}
  libraries = []
  foreach name : part == 'onnx' ? ['onnx', 'onnx_proto'] : []
    libraries += cpp.find_library(name, required: false)
  endforeach
  foreach name : names
    libraries += dependency(name, method: 'pkg-config', include_type: 'system', required: false)
  endforeach
  # The Protobuf headers that PyTorch's own builds bundle would hide those that ONNX was built with.
  has_all = part != 'onnx' or not fs.exists(torch_root / 'include/google/protobuf') or fs.exists(torch_lib / 'libprotobuf.so')
  foreach library : libraries
    has_all = has_all and library.found()
  endforeach
  further += has_all ? {part: libraries} : {}
endforeach

# Each part is a library of its own, so that a program waits only for those that it uses.
archives = []
parts = {}
foreach part : ['core', 'kernels', 'engine', 'export_c', 'exported_module', 'distributed', 'ipu'] + further.keys()
  archive = static_library(
    f'fulmen_@part@',
    f'parts/@part@.cpp',
    cpp_args: '-ffunction-sections',
    dependencies: [headers, plumbing, further.get(part, [])],
    implicit_include_directories: false,
    override_options: ['cpp_std=c++20'] + (part in ['engine', 'kernels'] ? ['optimization=2'] : []),
    build_by_default: false,
  )
  needs = [headers, further.get(part, []), part in ['export_c', 'onnx'] ? parts['engine'] : parts.get('core', plumbing)]
  needs += part == 'engine' ? parts['kernels'] : []
  archives += archive
  parts += {part: declare_dependency(link_with: archive, dependencies: needs)}
endforeach

# The calls for C and Fortran hold ready-made trainers, which no program in C++ should wait for.
mpi = dependency('ompi-c', 'mpich', method: 'pkg-config', include_type: 'system', required: false)
host_archives = []
host_parts = mpi.found() ? ['c', 'c_mpi'] : ['c']
foreach part : 'config' in parts ? host_parts : []
  archive = static_library(
    f'fulmen_@part@',
    f'parts/@part@.cpp',
    cpp_args: ['-ffunction-sections'] + ('onnx' in parts ? ['-DFULMEN_C_ONNX'] : []),
    dependencies: [headers, further['config'], part == 'c' ? [] : mpi],
    implicit_include_directories: false,
    override_options: ['cpp_std=c++20'],
    build_by_default: false,
  )
  needs = [parts['config'], parts['export_c'], parts['exported_module'], parts.get('onnx', [])]
  needs = part == 'c' ? needs : [parts['c'], parts['distributed'], mpi]
  host_archives += archive
  parts += {part: declare_dependency(link_with: archive, dependencies: needs)}
  suffix = part == 'c' ? '' : '-mpi'
  modules = files('fulmen.f90') + (part == 'c' ? [] : files('fulmen_mpi.f90'))
  meson.override_dependency('fulmen-c' + suffix, parts[part])
  meson.override_dependency('fulmen-fortran' + suffix, declare_dependency(sources: modules, dependencies: parts[part]))
endforeach

every_part = []
foreach part, dependency : parts
  every_part += dependency
endforeach
fulmen_dep = declare_dependency(dependencies: [parts['ipu'], parts['distributed'], parts['export_c'], parts['exported_module']])
meson.override_dependency('fulmen', fulmen_dep)
foreach part : further.keys()
  meson.override_dependency(f'fulmen-@part@', declare_dependency(dependencies: [parts[part], fulmen_dep]))
endforeach
if get_option('prebuilt')
  meson.override_dependency('fulmen-prebuilt', declare_dependency(
    compile_args: cpp.get_supported_arguments('-fpch-instantiate-templates'),
    dependencies: fulmen_dep,
    variables: {'pch': meson.current_source_dir() / 'precompiled.hpp'},
  ))
endif

# All in one, for pkg-config. A linker takes from it only the parts that a program uses.
if not meson.is_subproject()
  foreach name, members : {'fulmen': archives, 'fulmen_host': host_archives}
    objects = []
    foreach archive : members
      objects += archive.extract_all_objects(recursive: false)
    endforeach
    if objects.length() > 0
      static_library(name, objects: objects, install: true, install_dir: 'lib')
    endif
  endforeach
endif
