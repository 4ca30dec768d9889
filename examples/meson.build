cli11 = dependency('CLI11', include_type: 'system', required: wanted)
if not cli11.found()
  subdir_done()
endif

# The parts that each needs beside the core. An example is left out where the libraries of one are missing.
needs = {
  'distributed': ['distributed', 'engine'],
  'dynamics': ['export_c'],
  'fashion_mnist_ipu': ['ipu'],
  'fine_tune': ['config', 'distributed', 'engine', 'files'],
  'ppo': ['onnx'],
  'sac': ['export_c', 'onnx'],
  'surrogate': ['config', 'engine', 'files', 'mlflow'],
}
foreach source : run_command(discover, 'examples', '*.cpp', check: true).stdout().split()
  name = fs.stem(source)
  # In conda, ONNX Runtime's headers lie beside LibTorch's.
  dependencies = name == 'run_policy' ? [onnxruntime, libtorch.partial_dependency(compile_args: true)] : [precompiled, cli11, zlib]
  foreach part : name == 'run_policy' ? [] : needs.get(name, ['engine'])
    dependencies += parts.get(part, dependency('', required: false))
  endforeach
  has_all = true
  foreach each : dependencies
    has_all = has_all and each.found()
  endforeach
  example_programs += has_all ? {name: executable(name, source, dependencies: dependencies)} : {}
endforeach
