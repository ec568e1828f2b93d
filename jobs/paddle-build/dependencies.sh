# shellcheck shell=bash
# shellcheck disable=SC2154 # from the job's parameters and prelude.sh

# The build says so if it really misses one of these.
try() {
  "$@" || echo "warning: going on although this failed: $*"
}

install_listed() {
  [[ ! -f $1 ]] || python -m pip install -r "$1"
}

if [[ $system == Darwin ]]; then
  command -v automake >/dev/null || try brew install autoconf automake libtool
else
  command -v zstd >/dev/null || try apt-get install -y zstd
fi

case $CI_name in
  cpu | coverage | xpu | distribute | build)
    [[ $CI_name != xpu ]] || command -v ninja >/dev/null || try apt-get install -y ninja-build
    try python -m pip install --upgrade pip
    [[ $CI_name == distribute ]] || install_listed python/unittest_py/requirements.txt
    ;;
esac
install_listed python/requirements.txt
[[ -z ${PYTHON_ABI:-} || $system == Darwin ]] || install_listed paddle/scripts/compile_requirements.txt

python -V
if [[ -f tools/summary_env.py ]]; then
  try python -m pip install distro
  try python tools/summary_env.py
fi
[[ ! -f tools/get_cpu_info.sh ]] || try bash tools/get_cpu_info.sh
