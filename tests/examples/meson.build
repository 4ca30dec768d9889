# Brief runs of the examples, each in an empty folder. An example's name stands for its program.
runs = {
  'board': [root / 'tests/examples/board.sh', root / 'examples/board/run.sh', 'sac', 'dynamics'],
  'distributed': ['distributed', '--epochs', '1', '--processes', '2'],
  'fashion_mnist': ['fashion_mnist', '--epochs', '1'],
  'fashion_mnist_ipu': ['fashion_mnist_ipu', '--config', root / 'examples/fashion_mnist_ipu.conf', '--epochs', '1', '--report'],
  'fine_tune': [root / 'tests/examples/fine_tune.sh', 'gpt', 'fine_tune'],
  'first': ['first'],
  'gan': ['gan', '--epochs', '1', '--share', '0.02'],
  'own_policies': ['own_policies', '--epochs', '1'],
  'ppo': [root / 'tests/examples/kill_and_resume.sh', '-2000', 'run_policy', 'ppo', '--steps', '2000'],
  'sac': [root / 'tests/examples/kill_and_resume.sh', '-200', 'run_policy', 'sac'],
  'self_play': ['self_play', '--steps', '50'],
  'surrogate': [python.full_path(), root / 'tools/mlflow_server.py', root / 'tests/examples/surrogate.sh', 'surrogate', root / 'examples/surrogate.yaml'],
  'tutorial': ['tutorial'],
}
used = []
foreach name, words : runs
  command = []
  programs = []
  foreach word : words
    command += word in example_programs ? example_programs[word].full_path() : word
    programs += example_programs.get(word, [])
  endforeach
  used += words
  test(f'examples/@name@', find_program('in_empty_folder.sh'), args: command, depends: programs, env: test_env, suite: 'examples', timeout: 600)
endforeach
foreach name : example_programs.keys()
  assert(name in used, f'The example @name@ needs a run in tests/examples/meson.build.')
endforeach
