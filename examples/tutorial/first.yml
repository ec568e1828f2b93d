params:
  operation: {default: add, env: OPERATION}

sources:
  calculator: {path: code}

container: jobrun-tutorial

phases:
  - name: build
    run: cp calc.sh calc && chmod +x calc
  - name: test
    run: sh test.sh "$OPERATION"
