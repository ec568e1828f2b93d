description: Build and run the unit tests of the operators in CANN's ops-nn that a change affects

params:
  experimental: {type: bool, default: "FALSE", env: ENABLE_EXPERIMENTAL, help: Test the operators under experimental/}

sources:
  ops: {path: .}

container:
  build: ../images/ascend

# The unit tests use no chip. This gives them CANN's settings, and the driver if the machine has one.
devices: {kind: ascend, count: 0}
caches: {ccache: /root/.cache/ccache}

affected:
  graph: {file: build/tmp/ops_config.txt, format: cann}
  ignore: ['\.md', '\.json', '\.ini', examples]
  units:
    # An ONNX plugin belongs to the operator that it is named for, wherever it lies.
    - {match: '[^/]/framework/(?:test_)?([^/]+)_onnx_plugin\.cpp$', unit: $1, if: not params.experimental}
    - {match: '^([^/]+)/common/', unit: $1.common, category: $1, if: not params.experimental}
    - {match: '^([^/]+)/([^/]+)/', unit: $2, category: $1, if: not params.experimental}
    - {match: '^[^/]+/([^/]+)/common/', unit: $1.common, category: $1, if: params.experimental}
    - match: '^[^/]+/([^/]+)/([^/]+)/(?:.*/)?framework/(?:test_)?([^/]+)_onnx_plugin\.cpp$'
      unit: [$2, $3]
      category: $1
      if: params.experimental
    - {match: '^[^/]+/([^/]+)/([^/]+)/', unit: $2, category: $1, if: params.experimental}
  suites:
    - {match: '^common/(src|tests/ut)/framework/[^/]+_onnx_plugin\.cpp$', suite: op_host_ut}
    - {match: op_api/arch22, except: &text '\.txt', suite: op_api_ut, variant: ascend910b}
    - {match: [op_host/arch22, test_aclnn_], suite: op_api_ut, variant: ascend910b}
    - {match: op_api/arch35, except: *text, suite: op_api_ut, variant: ascend950}
    - {match: [op_host/arch35, test_aclnn_], suite: op_api_ut, variant: ascend950}
    - {match: op_api, except: *text, suite: op_api_ut}
    - {match: [op_host, test_aclnn_], suite: op_api_ut}
    - {match: '/framework/[^/]+_onnx_plugin\.cpp$', suite: op_host_ut, variant: ascend910b}
    - {match: op_host/arch22, except: &data [config, *text], suite: op_host_ut, variant: ascend910b}
    - {match: op_host/arch35, except: *data, suite: op_host_ut, variant: ascend950}
    - {match: '(^|/)op_host(/|$)', except: *data, suite: op_host_ut}
    - {match: op_graph, except: ['_proto\.h', '_infer\.cpp'], suite: op_graph_ut, variant: ascend910b}
  require:
    - {match: '^common/src/framework/([^/]+_onnx_plugin)\.cpp$', file: common/tests/ut/framework/test_$1.cpp}

prelude: |
  mkdir -p build && cd build
  # No setting of an earlier configuration, or of the caller's own build, may linger.
  rm -f CMakeCache.txt

phases:
  - name: submodules
    retry: {attempts: 3, delay: 10s}
    fault_on: [75]
    run: |
      cd ..
      [ ! -e .gitmodules ] || [ ! -e .git ] || git submodule update --init || exit 75

  - name: configure
    run: cmake -DENABLE_EXPERIMENTAL="$ENABLE_EXPERIMENTAL" -DPREPROCESS_ONLY=ON ..

  - name: test
    each: ${{ affected }}
    env:
      SUITE: ${{ item.suite }}
      SWITCH: ${{ item.suite | upper }}
      TESTED: ${{ item.test | join(';') }}
      BUILT: ${{ item.build | join(';') }}
      CHIP: ${{ none if item.variant == 'default' else item.variant }}
      JOBS: ${{ host.cpus }}
    run: |
      # The first pass generates the aclnn code, which the second then finds.
      for generate in ON OFF; do
        cmake -DENABLE_GEN_ACLNN=$generate -DENABLE_EXPERIMENTAL="$ENABLE_EXPERIMENTAL" -DPREPROCESS_ONLY=OFF \
          -DENABLE_TEST=TRUE -DENABLE_UT_EXEC=TRUE "-D$SWITCH=TRUE" \
          -DASCEND_OP_NAME="$TESTED" -DASCEND_COMPILE_OPS="$BUILT" ${CHIP:+"-DASCEND_COMPUTE_UNIT=$CHIP"} ..
      done
      cmake --build . --target "nn_$SUITE" -j "$JOBS"
