name: Report the primary job
on:
  workflow_run:
    workflows: [GPU tests] # the name of the primary job's workflow
    types: [completed]
permissions:
  statuses: write

jobs:
  report:
    if: github.event.workflow_run.conclusion == 'success'
    runs-on: ubuntu-latest
    steps:
      - env:
          TOKEN: ${{ github.token }}
          SHA: ${{ github.event.workflow_run.head_sha }}
        run: |
          curl --silent --show-error --fail --retry 5 \
            --header "Authorization: Bearer $TOKEN" \
            --data '{"context": "jobrun/gpu", "state": "success", "description": "the primary job passed"}' \
            "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/statuses/$SHA"
