# Sourced by web/build and web/check.

# use_package NAME VERSION ADVICE COMMAND...: puts a conda-forge package on PATH, unless COMMAND shows that it is there.
use_package() {
  [[ $("${@:4}" 2>/dev/null) == *"$2" ]] && return
  # Emscripten is 2 GB, and keeps the C and C++ libraries that it compiles, so all checkouts share one copy.
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/gradwire/$1-$2
  if [[ ! -e $prefix/ready ]]; then
    if ! command -v micromamba >/dev/null; then
      echo "web: this needs $1 $2. Install micromamba, which then fetches it from conda-forge, or run: $3" >&2
      exit 1
    fi
    echo "web: installing $1 $2 in $prefix" >&2
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$1=$2" >&2
    touch "$prefix/ready"
  fi
  export CONDA_PREFIX=$prefix PATH=$prefix/bin:$PATH
}
