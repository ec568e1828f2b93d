description: Build Paddle's wheel; for a pull request, also its base's, and both API specs
repo: PaddlePaddle/Paddle
timeout: 12h

params:
  ci_name: {env: CI_name, default: build, help: "cpu, coverage, xpu, distribute and build each get more dependencies"}
  python: {env: PY_VERSION, choices: [3.10, 3.11, 3.12, 3.13, 3.14], default: 3.10}
  python_abi:
    env: PYTHON_ABI
    choices: [cp310-cp310, cp311-cp311, cp312-cp312, cp313-cp313, cp314-cp314]
    default: ""
    help: Build with this manylinux or python.org interpreter, in place of the one on PATH
  command: {env: SETUP_COMMAND, default: bdist_wheel, help: What setup.py is given}
  max_jobs: {env: MAX_JOBS, type: int, default: "", help: "By default the cores, less up to 8 of those past 16"}
  parallel_number: {env: parallel_number_env, type: int, default: "", help: The same; max_jobs wins}
  build_type: {env: CMAKE_BUILD_TYPE, choices: [Release, Debug, RelWithDebInfo, MinSizeRel], default: Release}
  install_prefix: {env: INSTALL_PREFIX, default: ""}
  inference_demo_dir: {env: INFERENCE_DEMO_INSTALL_DIR, default: ""}
  cuda_arch_name: {env: CUDA_ARCH_NAME, default: All}
  cuda_arch_bin: {env: CUDA_ARCH_BIN, default: ""}
  xpu_sdk_root: {env: XPU_SDK_ROOT, default: ""}
  with_cpp_test: {env: WITH_CPP_TEST, choices: [ON, OFF], default: "", help: By default off if only Python files changed}
  with_tensorrt: {env: WITH_TENSORRT, type: bool, default: ON}
  with_mkl: {env: WITH_MKL, type: bool, default: ON}
  with_avx: {env: WITH_AVX, type: bool, default: ON}
  with_python: {env: WITH_PYTHON, type: bool, default: ON}
  with_testing: {env: WITH_TESTING, type: bool, default: ON}
  with_inference_api_test: {env: WITH_INFERENCE_API_TEST, type: bool, default: ON}
  with_strip: {env: WITH_STRIP, type: bool, default: ON}
  with_nvcc_lazy: {env: WITH_NVCC_LAZY, type: bool, default: ON}
  fa_build_with_cache: {env: FA_BUILD_WITH_CACHE, type: bool, default: ON}
  with_gpu: {env: WITH_GPU, type: bool, default: OFF}
  with_rocm: {env: WITH_ROCM, type: bool, default: OFF}
  with_xpu: {env: WITH_XPU, type: bool, default: OFF}
  with_xpu_bkcl: {env: WITH_XPU_BKCL, type: bool, default: OFF}
  with_xpu_xhpc: {env: WITH_XPU_XHPC, type: bool, default: OFF}
  with_xpu_xft: {env: WITH_XPU_XFT, type: bool, default: OFF}
  with_xpu_xre5: {env: WITH_XPU_XRE5, type: bool, default: OFF}
  with_xpu_fft: {env: WITH_XPU_FFT, type: bool, default: OFF}
  with_ipu: {env: WITH_IPU, type: bool, default: OFF}
  with_arm: {env: WITH_ARM, type: bool, default: OFF}
  with_openvino: {env: WITH_OPENVINO, type: bool, default: OFF}
  with_onnxruntime: {env: WITH_ONNXRUNTIME, type: bool, default: OFF}
  with_cinn: {env: WITH_CINN, type: bool, default: OFF}
  with_cudnn_frontend: {env: WITH_CUDNN_FRONTEND, type: bool, default: OFF}
  with_distribute: {env: WITH_DISTRIBUTE, type: bool, default: OFF}
  with_shared_phi: {env: WITH_SHARED_PHI, type: bool, default: OFF}
  with_coverage: {env: WITH_COVERAGE, type: bool, default: OFF}
  with_incremental_coverage: {env: WITH_INCREMENTAL_COVERAGE, type: bool, default: OFF}
  with_record_buildtime: {env: WITH_RECORD_BUILDTIME, type: bool, default: OFF}
  with_unity_build: {env: WITH_UNITY_BUILD, type: bool, default: OFF}
  on_infer: {env: ON_INFER, type: bool, default: OFF}
  new_release_pypi: {env: NEW_RELEASE_PYPI, type: bool, default: OFF}
  new_release_all: {env: NEW_RELEASE_ALL, type: bool, default: OFF}
  new_release_jit: {env: NEW_RELEASE_JIT, type: bool, default: OFF}

sources:
  paddle: # a repository whose branch `test` has the pull request merged
    archive: https://paddle-github-action.bj.bcebos.com/PR/Paddle/${{ pr.number }}/${{ pr.sha }}/Paddle.tar.gz
    strip: 1
    proxy: off
  base_wheel: # only GPU wheels are published, and they need CUDA's libraries
    if: pr and params.ci_name == 'build' and params.with_gpu
    file:
      - https://xly-devops.bj.bcebos.com/PR/build_whl/0/${{ pr.base_commits | first }}/paddlepaddle_gpu-0.0.0-${{ params.python_abi or ('cp' ~ params.python ~ '-cp' ~ params.python) | replace('.', '') }}-linux_${{ host.arch }}.whl
      - https://xly-devops.bj.bcebos.com/PR/build_whl/0/${{ pr.base_commits[:2] | last }}/paddlepaddle_gpu-0.0.0-${{ params.python_abi or ('cp' ~ params.python ~ '-cp' ~ params.python) | replace('.', '') }}-linux_${{ host.arch }}.whl
    into: .base-wheel/paddlepaddle_gpu-0.0.0-${{ params.python_abi or ('cp' ~ params.python ~ '-cp' ~ params.python) | replace('.', '') }}-linux_${{ host.arch }}.whl
    optional: true
    proxy: off

container:
  image: ccr-2vdh3abv-pub.cnc.bj.baidubce.com/paddlepaddle/paddle:${{ 'cuda126-dev' if params.with_gpu else 'latest-dev' }}
  workdir: /paddle

caches: {ccache: /root/.ccache, pip: /root/.cache/pip}

env:
  CORES: ${{ host.cpus }}
  PIP_BREAK_SYSTEM_PACKAGES: ${{ 1 if host.container else none }}
  ONLY_PYTHON_CHANGED: >-
    ${{ changed is defined and changed | length > 0 and changed | reject('endingwith', '.py') | list | length == 0 }}
prelude: {script: paddle-build/prelude.sh}

phases:
  - name: dependencies
    retry: {attempts: 2, delay: 10s}
    script: paddle-build/dependencies.sh

  - name: build
    run: |
      read -ra words <<<"$SETUP_COMMAND"
      build_wheel "${words[@]}"
      report PR_whl_Size "$(size_of dist)"
      report PR_so_Size "$(size_of "$(find build -name libpaddle.so | sed -n 1p)")"
      cp dist/*.whl .

  - name: base
    if: pr and params.ci_name == 'build'
    env:
      BRANCH: ${{ pr.base }}
      MERGE_BASE: ${{ pr.base_commits | first }}
    script: paddle-build/base.sh

artifacts: [dist/*.whl, build/dev_whl/*.whl, build/build_summary.txt, paddle/fluid/API_*.spec]
