description: TensorFlow's parameterized build, driven by the TF_* variables
timeout: 24h

params:
  container_type: {env: TF_BUILD_CONTAINER_TYPE, choices: [cpu, gpu, android, android_full, debian.jessie.cpu]}
  python_version: {env: TF_BUILD_PYTHON_VERSION, choices: [python2, python3, python3.4, python3.5, python3.6]}
  is_pip: {env: TF_BUILD_IS_PIP, choices: [no_pip, pip, both]}
  is_opt: {env: TF_BUILD_IS_OPT, choices: [no_opt, opt], default: opt}
  mavx: {env: TF_BUILD_MAVX, choices: [mavx, mavx2], default: ""}
  options:
    env: TF_BUILD_OPTIONS
    choices: [FASTBUILD, OPT, OPTDBG, MAVX, MAVX_DBG, MAVX2_FMA, MAVX2_FMA_DBG]
    default: ""
    help: In place of is_opt and mavx
  bazel_target: {env: TF_BUILD_BAZEL_TARGET, default: ""}
  append_arguments: {env: TF_BUILD_APPEND_ARGUMENTS, default: "", help: More arguments for bazel or pip.sh}
  bazel_configs: {env: DEFAULT_BAZEL_CONFIGS, default: ""}
  docker_params: {env: TF_BUILD_APPEND_CI_DOCKER_EXTRA_PARAMS, default: "", help: More `docker run` flags}
  gpu_count: {env: TF_GPU_COUNT, type: int, default: 8}
  capabilities: {env: TF_CUDA_COMPUTE_CAPABILITIES, default: "", help: By default those of the cards}
  dry_run: {env: TF_BUILD_DRY_RUN, <<: &switch {type: bool, default: 0}, help: Only print the commands}
  bazel_clean: {env: TF_BUILD_BAZEL_CLEAN, <<: *switch}
  build_only: {env: TF_BAZEL_BUILD_ONLY, <<: *switch}
  test_tutorials: {env: TF_BUILD_TEST_TUTORIALS, <<: *switch}
  integration_tests: {env: TF_BUILD_INTEGRATION_TESTS, <<: *switch}
  run_benchmarks: {env: TF_BUILD_RUN_BENCHMARKS, <<: *switch}
  skip_contrib_tests: {env: TF_SKIP_CONTRIB_TESTS, <<: *switch}
  nightly: {env: TF_NIGHTLY, <<: *switch}
  cuda_clang: {env: TF_CUDA_CLANG, <<: *switch}

skip:
  - if: params.is_pip == 'pip' and params.is_opt == 'no_opt' and not params.options
    reason: a pip package is only built optimised
  - if: params.is_pip != 'no_pip' and params.container_type is startingwith('android')
    reason: an Android build has no pip package

sources:
  tensorflow: {path: .}

container:
  build:
    source: tensorflow
    context: tensorflow/tools/ci_build
    dockerfile: Dockerfile.${{ params.container_type | replace('_full', '') }}
    replace:
      RUN /install/install_pip_packages.sh: >-
        ${{ 'RUN /install/install_' ~ params.python_version ~ '_pip_packages.sh'
            if params.python_version in ['python3.5', 'python3.6'] else none }}
  user: host
  options: --pid=host ${{ params.docker_params | shell_split }}

devices:
  kind: cuda
  count: ${{ params.gpu_count if params.container_type == 'gpu' and not params.dry_run else 0 }}

caches:
  bazel: /bazel-cache
  tutorials: ${{ '/tmp/tf_tutorial_test_data' if params.test_tutorials else none }}

phases:
  - name: build
    env:
      IN_CONTAINER: ${{ host.container }}
      CARD_CAPABILITIES: ${{ devices.capability }}
    script: tensorflow/build.sh
