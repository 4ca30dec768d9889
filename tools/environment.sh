# shellcheck shell=bash
# Makes and enters the conda environments. Sourced by `dev`, which sets $root.

cache=${FULMEN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/fulmen}
[[ $cache == /* ]] || cache=$PWD/$cache

die() {
  echo "dev: $*" >&2
  exit 1
}

digest() { sha256sum | cut -c1-12; }

# The packages of an environment, one a line.
packages_of() {
  local line
  sed -n "/^\[$1\]$/,/^$/ { /^[^[#]/p }" "${root:?}/tools/environments.ini" | while read -r line; do
    if [[ $line == @* ]]; then packages_of "${line#@}"; else echo "$line"; fi
  done
}

prefix_of() { echo "$cache/envs/$1-$(packages_of "$1" | digest)"; }

is_installed() { [[ -e $(prefix_of "$1")/.complete ]]; }

installer() {
  type -P micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}" | head -n 1 || true
}

# An install counts only once it is marked complete, so an interrupted one is made anew.
install_environment() (
  prefix=$(prefix_of "$1")
  tool=$(installer)
  [[ $(uname -sm) == "Linux x86_64" ]] ||
    die "the environment is for Linux on x86-64. Elsewhere use plain Meson: see docs/contributing.md."
  [[ -n $tool ]] || die "micromamba, mamba or conda is needed, and none is on PATH. micromamba is one file and" \
    "needs no root: see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
  mkdir -p "$cache/envs"
  exec 9> "$prefix.lock"
  flock 9
  is_installed "$1" && return
  echo "dev: installing the environment in $prefix (once; it takes a few minutes)" >&2
  rm -rf "$prefix"
  mapfile -t packages < <(packages_of "$1")
  "$tool" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" >&2 ||
    die "could not install the environment. Run the command again to retry."
  touch "$prefix/.complete"
)

# provide_python VARIABLE NAME: names the Python of that environment in the variable, unless the user has named one.
provide_python() {
  [[ -z ${!1:-} ]] || return 0
  is_installed "$2" || install_environment "$2"
  export "$1=$(prefix_of "$2")/bin/python"
}

# Prints the folder of an environment, such as `oldest`. The tests that need one call this.
provide() {
  { is_installed "$1" || install_environment "$1"; } && prefix_of "$1"
}

# Describes this checkout to pkg-config, through links, because $(pkg-config ...) cannot carry a space. Asking it for
# fulmen's libraries builds them first.
write_pkg_config() {
  local folder version name
  folder=$cache/checkouts/$(digest <<< "$root $CONDA_PREFIX")
  mkdir -p "$folder/bin"
  [[ -L $folder/include ]] || ln -sfn "$root/include" "$folder/include"
  [[ -L $folder/lib ]] || ln -sfn "$root/build/release/include/fulmen" "$folder/lib"
  [[ -L $folder/bin/pkg-config ]] || ln -sfn "$root/tools/pkg-config" "$folder/bin/pkg-config"
  version=$(sed -n "s/^  version: '\(.*\)',$/\1/p" "$root/meson.build")
  for name in fulmen fulmen-c; do
    sed "s|@includedir@|$folder/include|; s|@libdir@|$folder/lib|; s|@libtorch@|$CONDA_PREFIX|; s|@libtorch_flags@||
      s|@libtorch_libraries@||; s|@onnx_libraries@|-lonnx -lonnx_proto|; s|@onnx_packages@|, protobuf|
      s|@version@|$version|" "$root/tools/packaging/$name.pc.in" > "$folder/$$.tmp"
    mv "$folder/$$.tmp" "$folder/$name.pc"
  done
  export PATH=$folder/bin:$PATH PKG_CONFIG_PATH=$folder:$CONDA_PREFIX/lib/pkgconfig:$CONDA_PREFIX/share/pkgconfig
}

# Enters an environment. Conda's own activation would force -O2 -DNDEBUG on every build.
enter() {
  [[ $cache != *[[:space:]]* ]] || die "conda cannot work in '$cache'. Set FULMEN_CACHE to a folder without spaces."
  if [[ -z ${FULMEN_ENV:-} ]] && ! is_installed "$1"; then install_environment "$1"; fi
  export CONDA_PREFIX=${FULMEN_ENV:-$(prefix_of "$1")}
  export PATH=$CONDA_PREFIX/bin:$PATH FULMEN_CACHE=$cache PYTHONNOUSERSITE=1
  export CC=$CONDA_PREFIX/bin/x86_64-conda-linux-gnu-gcc CXX=$CONDA_PREFIX/bin/x86_64-conda-linux-gnu-g++
  [[ -x $CXX ]] || CC=$CONDA_PREFIX/bin/gcc CXX=$CONDA_PREFIX/bin/g++  # as with FULMEN_ENV=/usr
  [[ -x $CXX ]] || die "$CONDA_PREFIX has no compiler. Unset FULMEN_ENV, or delete that folder if dev made it."
  unset CFLAGS CPPFLAGS CXXFLAGS LDFLAGS PYTHONHOME PYTHONPATH
  # Clones share objects, since paths are made relative.
  export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache} CCACHE_BASEDIR=$root CCACHE_DEPEND=1
  export FULMEN_JOBS=${FULMEN_JOBS:-$(awk -v cores="$(env -u OMP_NUM_THREADS nproc)" '/^MemTotal/ {
    fit = int($2 / 2 ^ 21); print (fit < 1 ? 1 : fit < cores ? fit : cores) }' /proc/meminfo)}
  write_pkg_config
}

# Enters a larger environment if it is there, so as to install and build nothing twice, and otherwise the one named.
enter_either() {
  if is_installed dev; then enter dev; elif is_installed try; then enter try; else enter "$1"; fi
}

# Conda's own sign of a driver, CONDA_OVERRIDE_CUDA, also serves to build on a machine that has none.
require_driver() {
  [[ -n ${CONDA_OVERRIDE_CUDA:-} ]] || nvidia-smi --list-gpus &> /dev/null ||
    die "nvidia-smi finds no NVIDIA driver or no GPU, so nothing was downloaded. Install the driver, or run on the" \
      "CPU. To build for a GPU on a machine without one, set CONDA_OVERRIDE_CUDA=12.9."
}

# Enters an environment with a CUDA LibTorch, whose folder it names in FULMEN_CUDA_LIBTORCH.
enter_cuda() {
  require_driver
  if [[ -z ${FULMEN_TORCH_PYTHON:-} ]]; then
    enter cuda
    export FULMEN_CUDA_LIBTORCH=$CONDA_PREFIX
    return
  fi
  FULMEN_TORCH_PYTHON=$(type -P "$FULMEN_TORCH_PYTHON") || die "FULMEN_TORCH_PYTHON names no program."
  FULMEN_CUDA_LIBTORCH=$("$FULMEN_TORCH_PYTHON" -c \
    'import importlib.util; print(importlib.util.find_spec("torch").submodule_search_locations[0])' 2> /dev/null) ||
    die "$FULMEN_TORCH_PYTHON has no torch. Set FULMEN_TORCH_PYTHON to a Python that has, or unset it."
  [[ -e $FULMEN_CUDA_LIBTORCH/lib/libtorch_cuda.so ]] ||
    die "the torch in $FULMEN_CUDA_LIBTORCH was built without CUDA. Install one with it, or unset FULMEN_TORCH_PYTHON."
  export FULMEN_CUDA_LIBTORCH FULMEN_TORCH_PYTHON
  enter tools
}
