runners:
  gpu-1:
    docker: unix:///var/run/docker.sock
    # Every job can read the machine's data sets.
    options: -v /data:/data:ro
    # The other cards are kept for people.
    devices:
      cuda: [0, 1, 2, 3]

# Images come from a mirror nearby.
rewrite:
  nvidia/: mirror.example.com/nvidia/

limits:
  cache: 100G
  job_caches: 200G
