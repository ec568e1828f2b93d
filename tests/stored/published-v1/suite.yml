repo: example/kernels
env: {SHA: "${{ sha }}"}
phases:
  - name: test
    each: [add, gelu]
    quarantine: ${{ history.flaky }}
    run: |
      echo "testing $JOBRUN_ITEM"
      ! grep -qsx "$JOBRUN_ITEM" "$HOME/broken" || failure='<failure message="wrong sum"/>'
      echo "<testsuite><testcase classname='ops' name='$JOBRUN_ITEM'>${failure:-}</testcase></testsuite>" >"$JOBRUN_ITEM.xml"
      [ -z "${failure:-}" ]
junit: "*.xml"
artifacts: "*.xml"
