sources:
  code: {path: .}

container: python:3.12

caches:
  pip: /pip-cache
env:
  PIP_CACHE_DIR: /pip-cache

phases:
  - name: install
    run: |
      python3 -m venv --system-site-packages .venv
      .venv/bin/pip install -r requirements.txt
      echo "$PWD/.venv/bin" >>"$JOBRUN_PATH"
  - name: test
    run: python -m pytest
