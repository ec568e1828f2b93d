name: jobrun
description: Run a jobrun job on this agent's machine, or check only its skip rules
inputs:
  job:
    description: A job's name, or the path of its file
    required: true
  args:
    description: More flags, such as --gate or -p python=3.12. Quotes group words, and nothing is expanded.
    default: ""
  token:
    description: For reading the pull request. Phases do not get it.
    default: ${{ github.token }}
  url:
    description: A release archive (jobrun-VERSION-ARCH-linux.tar.gz) to take jobrun from. Without it, the installed jobrun is used, or one is built.
    default: ""
  sha256:
    description: The SHA-256 of that archive
    default: ""
outputs:
  status:
    description: passed, skipped, failed, timed_out, fault or cancelled; empty if no run was started
    value: ${{ steps.run.outputs.status }}
  fault:
    description: The kind of fault, if it was one
    value: ${{ steps.run.outputs.fault }}
  exit_code:
    description: jobrun's exit code
    value: ${{ steps.run.outputs.exit_code }}
  reason:
    description: Why it did not pass
    value: ${{ steps.run.outputs.reason }}
  outputs:
    description: What the phases wrote to $JOBRUN_OUTPUT, as a JSON object
    value: ${{ steps.run.outputs.outputs }}
runs:
  using: composite
  steps:
    - id: run
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        JOBRUN_INPUT_JOB: ${{ inputs.job }}
        JOBRUN_INPUT_ARGS: ${{ inputs.args }}
        JOBRUN_INPUT_URL: ${{ inputs.url }}
        JOBRUN_INPUT_SHA256: ${{ inputs.sha256 }}
      run: exec bash "$GITHUB_ACTION_PATH/scripts/action"
