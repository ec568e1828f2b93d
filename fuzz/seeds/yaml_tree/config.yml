runners:
  box: {docker: 'tcp://h:2376', tls: keys, devices: {cuda: [0, 1]}, options: --init}
  here: {host: true}
  cluster: {kubernetes: {namespace: ci, node_selector: {a: b}, caches: {claim: c}}}
rewrite: {'https://a/': 'https://b/'}
device_kinds:
  x: {node: '/dev/x{id}', first_id: 128, visible_env: X, tool: ixsmi}
limits: {log: 1.5G, idle: 20s, entries: 1000}
