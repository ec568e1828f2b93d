# shellcheck shell=bash
# shellcheck disable=SC2154 # the variables are the job's parameters, checked and in one letter case
# Turns the parameters into bazel's and pip.sh's command lines, and runs them.

builds=tensorflow/tools/ci_build/builds
type=$TF_BUILD_CONTAINER_TYPE
flags=(--test_output=errors)

if [[ $IN_CONTAINER == true ]]; then
  # bazel keeps its work below the home. Builds that differ in their image, or run at once, must not share that.
  for slot in {1..64}; do
    export HOME=$JOBRUN_CACHE_BAZEL/$type-$TF_BUILD_PYTHON_VERSION-$slot USER=${USER:-$(id -un)}
    mkdir -p "$HOME"
    exec 9>"$HOME.lock"
    if ! command -v flock >/dev/null || flock -n 9; then break; fi
  done
  [[ $TF_BUILD_PYTHON_VERSION == python2 ]] || export CI_BUILD_PYTHON=$TF_BUILD_PYTHON_VERSION
else
  flags+=(--genrule_strategy=standalone)
  if [[ $TF_BUILD_PYTHON_VERSION != python2 ]]; then
    PYTHON_BIN_PATH=$(command -v "$TF_BUILD_PYTHON_VERSION") || { echo "$TF_BUILD_PYTHON_VERSION is not on PATH" && exit 1; }
    export PYTHON_BIN_PATH
  fi
fi

if [[ $type == gpu ]]; then
  export TF_NEED_CUDA=1
  [[ -z ${TF_CUDA_COMPUTE_CAPABILITIES:=$CARD_CAPABILITIES} ]] || export TF_CUDA_COMPUTE_CAPABILITIES
  if ((TF_CUDA_CLANG)); then flags+=(--config=cuda_clang) && export TF_DOWNLOAD_CLANG=1; else flags+=(--config=cuda); fi
fi

case ${TF_BUILD_OPTIONS:-$TF_BUILD_IS_OPT} in FASTBUILD | no_opt) ;; *) flags+=(-c opt) ;; esac
case ${TF_BUILD_OPTIONS:-} in *DBG) flags+=(--copt=-g) ;; esac
case ${TF_BUILD_OPTIONS:-${TF_BUILD_MAVX:-}} in
  MAVX2_FMA*) flags+=(--copt=-mavx2 --copt=-mfma) ;;
  MAVX* | mavx) flags+=(--copt=-mavx) ;;
  mavx2) flags+=(--copt=-mavx2) ;;
esac

# Benchmarks are never tests, and some tests are not for a Mac.
unwanted=(benchmark-test) extra=() has_filter=
[[ $(uname -s) != Darwin ]] || unwanted+=(nomac)
add_filter() {
  local filter=$1 tag
  for tag in "${unwanted[@]}"; do [[ $filter == *$tag* ]] || filter+=,-$tag; done
  extra+=("$filter")
}
words=$(xargs printf '%s\n' <<<"${DEFAULT_BAZEL_CONFIGS:-} ${TF_BUILD_APPEND_ARGUMENTS:-}")
while IFS= read -r word; do
  case $word in
    '') ;;
    --test_tag_filters=*) add_filter "$word" && has_filter=yes ;;
    *) extra+=("$word") ;;
  esac
done <<<"$words"
[[ $has_filter ]] || for kind in test build; do add_filter "--${kind}_tag_filters=-no_oss,-oss_serial"; done
extra+=(--distinct_host_configuration=false)

targets='//tensorflow/... -//tensorflow/compiler/...'
((!TF_SKIP_CONTRIB_TESTS)) || targets+=' -//tensorflow/contrib/...'
read -ra target_list <<<"${TF_BUILD_BAZEL_TARGET:-$targets}"

bazel=(bazel test --test_summary=detailed --build_tests_only --keep_going "${flags[@]}")
((!TF_BAZEL_BUILD_ONLY)) || bazel=(bazel build --keep_going "${flags[@]}")
[[ $type != gpu ]] ||
  bazel+=("--local_test_jobs=$TF_GPU_COUNT" --run_under=//tensorflow/tools/ci_build/gpu_build:parallel_gpu_execute)
pip=("$builds/pip.sh" "$type" "${extra[@]}" "${flags[@]}")
((!TF_BUILD_INTEGRATION_TESTS)) || pip+=(--integration_tests)
((!TF_BUILD_TEST_TUTORIALS)) || pip+=(--test_tutorials)

# TensorFlow's own scripts read these three, and take any value for "on".
clean=$TF_BUILD_BAZEL_CLEAN
[[ $clean == 1 && $TF_BUILD_IS_PIP != both ]] || unset TF_BUILD_BAZEL_CLEAN
[[ $TF_CUDA_CLANG == 1 && $type == gpu ]] || unset TF_CUDA_CLANG
((TF_NIGHTLY)) || unset TF_NIGHTLY

step() {
  echo "+ $*"
  ((TF_BUILD_DRY_RUN)) || "$@"
}
configured() {
  if [[ -x $builds/configured ]]; then step "$builds/configured" "${type%_full}" "$@"; else step "$@"; fi
}

((!clean)) || step bazel clean
if ((TF_BUILD_RUN_BENCHMARKS)); then
  configured "$builds/benchmark.sh" "${flags[@]}"
elif [[ $type == android* ]]; then
  configured "$builds/$type.sh" "${flags[@]}"
else
  [[ $TF_BUILD_IS_PIP == pip ]] || configured "${bazel[@]}" "${extra[@]}" -- "${target_list[@]}"
  [[ $TF_BUILD_IS_PIP == no_pip ]] || configured "${pip[@]}"
fi
((!TF_BUILD_DRY_RUN)) || echo "That was a dry run."
