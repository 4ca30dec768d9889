cli11 = dependency('CLI11', include_type: 'system', required: wanted)
if not cli11.found()
  subdir_done()
endif

# Those that need further libraries are left out where those are missing.
extras = extra_libraries.length() == 3 ? extra_libraries : disabler()
needs = {
  'fine_tune': [extras, precompiled],
  'ppo': [fulmen_onnx_dep, precompiled, cli11],
  'run_policy': onnxruntime.found() ? onnxruntime : disabler(),
  'sac': [fulmen_onnx_dep, precompiled, cli11],
  'surrogate': [extras, precompiled],
}
foreach source : run_command(discover, 'examples', '*.cpp', check: true).stdout().split()
  executable(fs.stem(source), source, dependencies: needs.get(fs.stem(source), [fulmen_dep, precompiled, cli11, zlib]))
endforeach
