runners:
  gpu-1: {docker: "ssh://ci@gpu-1", pool: gpus, labels: [h100]}
  gpu-2: {docker: "ssh://ci@gpu-2", pool: gpus, labels: [h100]}
  gpu-3: {docker: "ssh://ci@gpu-3", pool: gpus, labels: [l40]}
