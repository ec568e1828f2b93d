description: What `jobrun doctor --image` runs on each kind of card
timeout: 1h

params:
  kind: {}
  library: {env: DOCTOR_LIBRARY, default: ""}
  nodes: {env: DOCTOR_NODES, default: ""}
  list_cards: {env: DOCTOR_LIST_CARDS, default: ""}

container: replaced-by-the-flag
devices: {kind: "${{ params.kind }}", count: 1, wait: 1m}

phases:
  - {name: before, script: look.sh}
  - {name: leased, script: look.sh, needs_devices: true}
  - {name: after, script: look.sh}
