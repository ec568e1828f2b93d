sources:
  code: {path: .}

container: condaforge/miniforge3:24.11.3-2

caches:
  conda: /conda-packages
env:
  CONDA_PKGS_DIRS: /conda-packages

# This runs before every phase, and makes `conda activate` work.
prelude: . /opt/conda/etc/profile.d/conda.sh

phases:
  - name: install
    run: conda env create --prefix ./env --file environment.yml
  - name: test
    run: |
      conda activate ./env
      pytest
