sources:
  code: {path: .}

container: example.com/gcc-with-ccache

caches:
  ccache: /ccache
env:
  CCACHE_DIR: /ccache
  CCACHE_MAXSIZE: 20G
  # Know the compiler by its content, so that a rebuilt image keeps the cache.
  CCACHE_COMPILERCHECK: content

phases:
  - name: build
    run: |
      make CC="ccache gcc"
      ccache --show-stats
  - name: test
    run: ./hello
