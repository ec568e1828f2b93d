rewrite:
  https://github.com/example/: https://x-access-token:YOUR_TOKEN@github.com/example/
