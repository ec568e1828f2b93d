# The built-in kinds of card, in the form that `device_kinds` takes.

cuda:
  tool: nvidia-smi
  node: /dev/nvidia{id}
  shared_nodes: [/dev/nvidiactl, /dev/nvidia-uvm, /dev/nvidia-uvm-tools, /dev/nvidia-modeset]
  cdi: nvidia.com/gpu
  runtime: nvidia
  runtime_env: NVIDIA_VISIBLE_DEVICES
  driver_only: none
  driver_library: libcuda.so.1
  driver_files:
    - libcuda.so*
    - libcudadebugger.so*
    - libnvidia-gpucomp.so*
    - libnvidia-ml.so*
    - libnvidia-nvvm*.so*
    - libnvidia-opencl.so*
    - libnvidia-ptxjitcompiler.so*
    - nvidia-smi
  visible_env: CUDA_VISIBLE_DEVICES
  # CUDA would number the fastest card first, and nvidia-smi would not.
  env: {CUDA_DEVICE_ORDER: PCI_BUS_ID}
  check: |
    # 126 and 127: there is no such tool, or this image cannot run it.
    nvidia-smi -L >/dev/null 2>&1 && exit 0 || case $? in 126 | 127) exit 0 ;; esac
    # A privileged container also sees other jobs' cards, so one that is lost must not count.
    nvidia-smi -i "$CUDA_VISIBLE_DEVICES" --query-gpu=name --format=csv
  resource: nvidia.com/gpu

corex:
  tool: ixsmi
  node: /dev/iluvatar{id}
  shared_nodes: [/dev/itrctl]
  cdi: iluvatar.com/gpu
  runtime: iluvatar
  runtime_env: IX_VISIBLE_DEVICES
  unset_means_all: true
  # The image brings it.
  driver_library: libcuda.so.1
  visible_env: CUDA_VISIBLE_DEVICES
  setup: |
    if [ -d /usr/local/corex ]; then
      export PATH=/usr/local/corex/bin:$PATH LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/corex/lib64
    fi
  check: |
    command -v ixsmi >/dev/null || exit 0
    ixsmi
  resource: iluvatar.com/gpu

ascend:
  tool: npu-smi
  node: /dev/davinci{id}
  shared_nodes: [/dev/davinci_manager, /dev/devmm_svm, /dev/hisi_hdc, /dev/dvpp_cmdlist, /dev/uburma, /dev/ummu]
  mounts:
    - /usr/local/dcmi
    - /usr/local/bin/npu-smi
    - /usr/local/Ascend/driver/lib64
    - /usr/local/Ascend/driver/version.info
    - /etc/ascend_install.info
  exclusive: true
  runtime: ascend
  runtime_env: ASCEND_VISIBLE_DEVICES
  # Runtimes before version 6 refuse `void`.
  no_cards: ""
  driver_library: libascend_hal.so
  visible_env: ASCEND_RT_VISIBLE_DEVICES
  # CANN's images do this in their entrypoint, which jobrun does not run.
  setup: |
    for jr_directory in /usr/local/Ascend/driver/lib64 /usr/local/Ascend/driver/lib64/common /usr/local/Ascend/driver/lib64/driver; do
      [ ! -d "$jr_directory" ] || export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$jr_directory
    done
    # dash gives no arguments to a file that it sources, but the file sees those of the function.
    jr_source() { [ ! -f "$jr_file" ] || . "$jr_file" || :; }
    for jr_file in /usr/local/Ascend/ascend-toolkit/set_env.sh /usr/local/Ascend/cann-*/share/info/ascendnpu-ir/bin/set_env.sh; do
      jr_source
    done
    # Without this argument, ATB's script imports torch twice to find it out.
    jr_file=/usr/local/Ascend/nnal/atb/set_env.sh
    jr_source "--cxx_abi=${ATB_CXX_ABI:-1}"
  check: |
    command -v npu-smi >/dev/null || exit 0
    said=$(npu-smi info 2>&1) && [ "${said#*ret is -}" = "$said" ] || { echo "$said"; exit 1; }
  resource: huawei.com/Ascend910

rocm:
  tool: amdgpu
  node: /dev/dri/renderD{id}
  shared_nodes: [/dev/kfd]
  cdi: amd.com/gpu
  runtime: amd
  runtime_env: AMD_VISIBLE_DEVICES
  visible_env: ROCR_VISIBLE_DEVICES
  narrowing_env: [HIP_VISIBLE_DEVICES, CUDA_VISIBLE_DEVICES]
  # An image, a job or Slurm may have set these for other cards than the leased ones.
  setup: |
    [ -z "${JOBRUN_DEVICES:-}" ] || unset HIP_VISIBLE_DEVICES CUDA_VISIBLE_DEVICES GPU_DEVICE_ORDINAL
  check: |
    if [ -e /dev/kfd ] && ! { [ -r /dev/kfd ] && [ -w /dev/kfd ]; }; then
      echo "this user cannot open /dev/kfd; it needs the group $(stat -c %g /dev/kfd 2>/dev/null || echo render)"
      exit 1
    fi
  resource: amd.com/gpu
