google_benchmark = dependency('benchmark', include_type: 'system', required: wanted)
if not google_benchmark.found()
  subdir_done()
endif

needs = {
  'ddp': 'distributed',
  'exported_c': 'onnx',
  'files': 'files',
  'gpu_training': 'distributed',
  'hosts': 'c',
  'inference': 'onnx',
  'tracking': 'mlflow',
}
rivals = {'convolutions': cpp.find_library('dnnl', required: false), 'exported_c': [onnxruntime, parts['export_c']], 'inference': onnxruntime}
foreach source : run_command(discover, 'bench', '*.cpp', check: true).stdout().split() + ['gpu/training.cpp']
  name = fs.replace_suffix(source, '').underscorify()
  executable(
    name,
    source,
    cpp_args: [
      '-DFULMEN_SOURCE_DIR="@0@"'.format(meson.project_source_root()),
      '-DFULMEN_PYTHON="@0@"'.format(python.full_path()),
    ],
    dependencies: [
      parts['engine'],
      parts.get(needs.get(name, 'core'), []),
      rivals.get(name, []),
      precompiled,
      google_benchmark,
      zlib,
    ],
    export_dynamic: source == 'hosts.cpp',  # for the Fortran that it loads
    include_directories: example_support,
    build_by_default: false,
  )
endforeach
