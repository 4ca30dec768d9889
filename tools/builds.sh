# shellcheck shell=bash
# The Meson build folders under build/. Sourced by `dev`, which has entered an environment.

sanitizer_flags="-fno-sanitize-recover=all -fno-omit-frame-pointer -gline-tables-only"

# Sets $compiler and $options for the build of that name.
describe_build() {
  local flags
  compiler=$CXX
  [[ $1 != test-clang && $1 != test-?san ]] || compiler=$CONDA_PREFIX/bin/clang++
  case ${1%-cuda} in
    release) options=(-Db_ndebug=true "-Dwerror=$([[ -n ${CI:-} ]] && echo true || echo false)" -Dexamples=enabled -Dtests=disabled) ;;
    test-clang | test-gcc) options=(-Doptimization=0 -Dwerror=true -Dtests=enabled -Dauto_features=auto) ;;
    test-optimized) options=(-Db_ndebug=true -Dwerror=true -Dtests=enabled -Dauto_features=auto) ;;
    test-asan) flags="-fsanitize=address,undefined -D_GLIBCXX_ASSERTIONS $sanitizer_flags" ;;
    test-tsan) flags="-fsanitize=thread $sanitizer_flags" ;;
    fuzz) flags="-fsanitize=address,undefined,fuzzer-no-link -D_GLIBCXX_ASSERTIONS $sanitizer_flags" ;;
    *) die "there is no build '$1'." ;;
  esac
  [[ $1 != release* ]] || options+=(-Dauto_features=auto)  # the benchmarks, where their library is
  [[ -z ${flags:-} ]] || options=(-Doptimization=0 -Dtests=enabled -Dexamples=enabled -Db_lundef=false "-Dcpp_args=$flags" "-Dcpp_link_args=$flags")
  [[ $1 != fuzz ]] || { compiler=$CONDA_PREFIX/bin/clang++ && options+=(-Doptimization=1); }
  # The headers of a LibTorch for GPUs may give warnings. Only the tests need CUDA's own.
  [[ $1 != *-cuda ]] || options+=(-Dwerror=false "-Dlibtorch=$FULMEN_CUDA_LIBTORCH")
  [[ $1 != test-*-cuda ]] || options+=(-Drequire_nccl=true)
}

# configure NAME [OPTIONS]: runs Meson if the options or the list of sources changed, and starts afresh if a place did.
configure() {
  local compiler options places wanted log folder=${root:?}/build/$1
  describe_build "$1"
  options+=("${@:2}")
  places="$root $compiler"
  wanted=$places$'\n'$({ echo "${options[@]}" && find "$root"/{tests,examples,bench} -name '*.cpp' -o -name '*_test.py' | sort; } | digest)
  [[ $(cat "$folder/configured" 2> /dev/null) != "$wanted" ]] || return 0
  [[ $(head -n 1 "$folder/configured" 2> /dev/null) == "$places" ]] || rm -rf "$folder"
  log=$(CXX="$(type -P ccache || true) $compiler" meson setup --reconfigure --fatal-meson-warnings "${options[@]}" "$folder" "$root" 2>&1) ||
    die "Meson could not set up build/$1."$'\n'"$log"
  echo "$wanted" > "$folder/configured"
}

# build NAME TARGET...: one command at a time builds in a folder. Ninja speaks only if there is work.
build() (
  mkdir -p "$root/build"
  exec 9> "$root/build/$1.lock"
  flock 9
  [[ -e $root/build/$1/configured && $1 == test-* ]] || configure "$1"
  cd "$root/build/$1" || exit
  [[ $(ninja -n "${@:2}") == *"no work to do"* ]] || ninja -k 0 -j "$FULMEN_JOBS" "${@:2}" >&2
)

# run_tests [MODE] [SUITE | FILE]
run_tests() {
  local name=test-clang choice='' word status=0 filter=()
  for word; do
    case $word in
      --gcc | --optimized | --asan | --tsan) name=test-${word#--} ;;
      --cuda) name=test-gcc-cuda choice=${choice:-devices} ;;
      -*) die "test has no option '$word'. Its modes are --gcc, --optimized, --asan, --tsan and --cuda." ;;
      *) choice=$word ;;
    esac
  done
  if [[ -n $choice ]]; then
    [[ -e $root/tests/$choice ]] || choice=$(realpath --relative-to="$root/tests" "$choice" 2> /dev/null || true)
    [[ -n $choice && $choice != ..* && -e $root/tests/$choice ]] ||
      die "that is neither a test file nor a suite. The suites are the folders of tests/."
  fi
  [[ $name == test-clang || $name == test-gcc ]] || filter=(--suite catch2 --suite examples)
  if [[ $name != *-cuda && (-z $choice || $choice == loggers* || $choice == examples*) ]]; then
    provide_python FULMEN_TENSORBOARD_PYTHON tensorboard
    provide_python FULMEN_MLFLOW_PYTHON mlflow
  fi
  [[ -z ${FULMEN_LIGHTNING_CASES:-} ]] || FULMEN_LIGHTNING_CASES=$(realpath "$FULMEN_LIGHTNING_CASES")  # tests run in the root
  configure "$name" "-Dtest_choice=${choice%/}"
  rm -f "$root/build/$name/meson-logs/testlog.json"
  build "$name" meson-test-prereq &&
    meson test -C "$root/build/$name" --no-rebuild --print-errorlogs --max-lines 200 -j "$FULMEN_JOBS" "${filter[@]}" || status=$?
  return "$status"
}
