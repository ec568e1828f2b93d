name: Build and test
on:
  push: {branches: [main]}
  pull_request:
env:
  AWS_ENDPOINT_URL: ${{ vars.AWS_ENDPOINT_URL }}
  AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
  AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}

jobs:
  build:
    runs-on: [self-hosted, cpu]
    steps:
      - uses: actions/checkout@v4
      - run: exec jobrun build.yml

  test:
    needs: build
    runs-on: [self-hosted, gpu]
    steps:
      - uses: actions/checkout@v4
      - run: exec jobrun test.yml
