device_kinds:
  toy: {visible_env: TOY_VISIBLE_DEVICES}

runners:
  laptop:
    host: true
    devices:
      toy: [0, 1, 2, 3]
