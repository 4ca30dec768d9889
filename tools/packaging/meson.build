install_subdir('../../include/fulmen', install_dir: get_option('includedir'), exclude_files: 'meson.build')

# Each file finds the headers from its own place, so that the prefix can be moved.
prefix = get_option('prefix')
relative_path = [python, '-c', 'import os, sys; print(os.path.relpath(*sys.argv[1:]))']

pkg_config_dir = get_option('datadir') / 'pkgconfig'
to_headers = run_command(relative_path, prefix / get_option('includedir'), prefix / pkg_config_dir, check: true)
to_archive = run_command(relative_path, prefix / 'lib', prefix / pkg_config_dir, check: true)
foreach template : ['fulmen.pc.in'] + ('c' in parts ? ['fulmen-c.pc.in'] : [])
  configure_file(
    input: template,
    output: '@BASENAME@',
    configuration: {
      'includedir': '${pcfiledir}' / to_headers.stdout().strip().replace(' ', '\\ '),
      'libdir': '${pcfiledir}' / to_archive.stdout().strip(),
      'libtorch': torch_root.replace(' ', '\\ '),
      'libtorch_flags': '\t'.join(torch_flags).replace(' ', '\\ ').replace('\t', ' '),
      'libtorch_libraries': ' -l'.join([''] + cuda_libraries),
      'onnx_libraries': 'onnx' in parts ? '-Wl,--push-state,--no-as-needed,-lonnx,-lonnx_proto,--pop-state' : '',
      'onnx_packages': 'onnx' in parts ? ', protobuf' : '',
      'version': meson.project_version(),
    },
    install_dir: pkg_config_dir,
  )
endforeach

cmake_dir = get_option('datadir') / 'cmake/fulmen'
to_headers = run_command(relative_path, prefix / get_option('includedir'), prefix / cmake_dir, check: true)
foreach template : ['fulmen-config.cmake.in', 'fulmen-config-version.cmake.in']
  configure_file(
    input: template,
    output: '@BASENAME@',
    configuration: {'includedir': to_headers.stdout().strip(), 'version': meson.project_version()},
    install_dir: cmake_dir,
  )
endforeach
