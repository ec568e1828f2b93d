# shellcheck shell=bash
# shellcheck disable=SC2154 # the variables are the job's parameters
# Chooses the Python and the build's settings, which setup.py reads from the environment.

export PADDLE_ROOT=$PWD CCACHE_DIR=$JOBRUN_CACHE_CCACHE PIP_CACHE_DIR=$JOBRUN_CACHE_PIP
system=$(uname -s)

if [[ -n ${PYTHON_ABI:-} ]]; then
  export PY_VERSION=3.${PYTHON_ABI: -2}
  if [[ $system == Darwin ]]; then
    prefix=/Library/Frameworks/Python.framework/Versions/$PY_VERSION
  else
    prefix=/opt/_internal/cpython-$PY_VERSION.0
  fi
  if [[ -d $prefix ]]; then
    export PATH=$prefix/bin:$PATH LD_LIBRARY_PATH=$prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export PYTHON_INCLUDE_DIR=$prefix/include/python$PY_VERSION
    if [[ $system == Darwin ]]; then
      export PYTHON_LIBRARY=$prefix/lib/libpython$PY_VERSION.dylib DYLD_LIBRARY_PATH=$prefix/lib PIP_USER=1
    else
      export PYTHON_LIBRARIES=$prefix/lib/libpython3.so
    fi
  fi
  PYTHON_EXECUTABLE=$(command -v "python$PY_VERSION") ||
    { echo "$PYTHON_ABI needs python$PY_VERSION, which is neither in $prefix nor on PATH" && exit 1; }
  export PYTHON_EXECUTABLE
fi
# ROCm's images have one Python, which is the right one.
if [[ $WITH_ROCM == ON && -z ${PYTHON_ABI:-} ]]; then
  python=$(command -v python || command -v python3)
else
  python=$(command -v "python$PY_VERSION") || { echo "python$PY_VERSION is not on PATH; see PY_VERSION" && exit 1; }
fi
# Paddle's build calls plain `python`.
mkdir -p build/.bin
printf '#!/bin/sh\nexec "%s" "$@"\n' "$python" >build/.bin/python
chmod +x build/.bin/python
export PATH=$PWD/build/.bin:$PATH

if [[ $CI_name == build && $system == Linux ]]; then
  export LD_LIBRARY_PATH=/usr/local/cuda/compat:/usr/local/cuda/lib:/usr/local/cuda/lib64:/usr/local/nvidia/lib:/usr/local/nvidia/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
fi
[[ $system != Darwin ]] || WITH_DISTRIBUTE=OFF
[[ $WITH_TESTING == ON && $ONLY_PYTHON_CHANGED == true ]] && : "${WITH_CPP_TEST:=OFF}"
export WITH_CPP_TEST=${WITH_CPP_TEST:-ON} WITH_GLOO=$WITH_DISTRIBUTE CUDNN_ROOT=/usr/
export CUDA_ARCH_BIN=${CUDA_ARCH_BIN:-} XPU_SDK_ROOT=${XPU_SDK_ROOT:-}
export CMAKE_MODULE_PATH=/opt/rocm/hip/cmake CMAKE_EXPORT_COMPILE_COMMANDS=ON CMAKE_INSTALL_PREFIX=${INSTALL_PREFIX:-$PWD/build}
export INFERENCE_DEMO_INSTALL_DIR=${INFERENCE_DEMO_INSTALL_DIR:-$HOME/.cache/inference_demo}
export MAX_JOBS=${MAX_JOBS:-${parallel_number_env:-$((CORES <= 16 ? CORES : CORES <= 24 ? 16 : CORES - 8))}}

# Paddle's tools read these lines.
report() {
  echo "ipipe_log_param_$1: $2" | tee -a build/build_summary.txt
  echo "- ${1//_/ }: $2" >>"$JOBRUN_SUMMARY"
}

size_of() {
  if [[ -e $1 ]]; then du -sh "$1" | cut -f1; else echo 0; fi
}

# Leaves the wheel in dist, or exits with Paddle's code for a failed build.
compile() {
  local platform=()
  if [[ $system == Darwin ]]; then
    [[ $WITH_ARM == ON ]] && platform=(--plat-name=macosx_11_0_arm64) || platform=(--plat-name=macosx_10_9_x86_64)
  fi
  rm -rf dist build/python/paddle build/*.deb
  env | grep -E '^(WITH_|CMAKE_|NEW_RELEASE_|CUDA_ARCH_|ON_INFER=|MAX_JOBS=|PY_VERSION=)' | sort | xargs echo settings:
  python setup.py "$@" ${platform[@]+"${platform[@]}"} || return 7
}

# Other jobs share ccache's counters, so this run's hits are counted from a log of its own.
build_wheel() {
  local log=$PWD/build/ccache.log code=0 hits misses
  rm -f build/build_summary.txt && : >"$log"
  if ccache --help 2>/dev/null | grep -- --show-log-stats >/dev/null; then export CCACHE_STATSLOG=$log; else export CCACHE_LOGFILE=$log; fi
  SECONDS=0
  compile "$@" || code=$?
  hits=$(grep -cE '(^|Result: )((direct|preprocessed)_cache_hit|cache hit)' "$log") || true
  misses=$(grep -cE '(^|Result: )cache[_ ]miss' "$log") || true
  report Ccache_Hit_Rate "$((hits + misses ? 100 * hits / (hits + misses) : 0))%"
  ((code == 0)) || exit "$code"
  report Build_Time "${SECONDS}s"
  report Build_Size "$(size_of build)"
}
