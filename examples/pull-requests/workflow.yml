name: GPU tests
on:
  push: {branches: [main]}
  pull_request:
permissions: {contents: read, pull-requests: read}

jobs:
  test:
    runs-on: [self-hosted, gpu]
    steps:
      - uses: actions/checkout@v4
      - run: exec jobrun job.yml
        env:
          GITHUB_TOKEN: ${{ github.token }}
