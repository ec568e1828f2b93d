# A jobrun job. `jobrun check FILE` finds mistakes, and `jobrun shell FILE` opens a shell in its container.
# For completion in an editor, give it what `jobrun schema` prints.
description: Build and test
timeout: 1h

# params:                          # jobrun FILE -p python=3.13
#   python: {choices: [3.12, 3.13], default: 3.12, env: PYTHON_VERSION}

sources:
  code: {path: .}                  # a copy of the current directory; see also git, archive and file

container:
  image: ubuntu:24.04
  # options: --network host -v /data:/data:ro    # docker run flags

# devices: {kind: cuda, count: 1}  # or rocm, corex, ascend; jobrun queues for the cards
# caches: {pip: /root/.cache/pip}  # directories that last from run to run
# secrets: [HF_TOKEN]              # from jobrun's environment, and masked in the log

phases:
  - name: build
    run: echo "build here, in $PWD"

  - name: test
    # needs_devices: true          # hold the cards only for this phase
    run: echo "test here"

# artifacts: [dist/*]              # collected whether it passed or failed
# junit: [reports/*.xml]           # counted in the summary
