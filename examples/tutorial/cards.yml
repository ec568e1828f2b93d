sources:
  calculator: {path: code}

container: jobrun-tutorial
devices: {kind: toy, count: 4}

phases:
  - name: build
    run: cp calc.sh calc && chmod +x calc
  - name: test
    each:
      - {name: add, cards: 1}
      - {name: subtract, cards: 2}
      - {name: multiply, cards: 1}
      - {name: divide, cards: 4}
    item_name: ${{ item.name }}
    item_devices: ${{ item.cards }}
    env:
      OPERATION: ${{ item.name }}
    run: sh test.sh "$OPERATION"
