# shellcheck shell=bash
# Gets the base branch's wheel, and writes the API spec of that and of the pull request's.

# Both are listed by the pull request's script, so that only the APIs differ.
api_spec() {
  local site=$PWD/build/.site-$1
  PIP_USER=0 python -m pip install --no-deps --target "$site" "$2"/*.whl
  (cd build && PYTHONPATH=$site python ../tools/print_signatures.py paddle) >"paddle/fluid/API_$1.spec"
}

mkdir -p build/pr_whl build/dev_whl paddle/fluid
cp dist/*.whl build/pr_whl
api_spec PR build/pr_whl

if [[ -d .base-wheel ]]; then
  echo "The base's wheel was downloaded." | tee -a "$JOBRUN_SUMMARY"
  cp .base-wheel/*.whl build/dev_whl
else
  echo "The base's last two commits have no wheel for this build, so it is built." | tee -a "$JOBRUN_SUMMARY"
  head=$(git symbolic-ref --quiet --short HEAD || git rev-parse HEAD)
  for base in "$MERGE_BASE" "refs/heads/$BRANCH" "upstream/$BRANCH" "origin/$BRANCH"; do
    ! git rev-parse --quiet --verify "$base^{commit}" >/dev/null || break
  done
  # Third-party code that was built for other versions must go.
  git diff --quiet "$base" HEAD -- cmake/external || rm -rf build/{Makefile,CMakeCache.txt,build.ninja,third_party}
  switch_to() {
    git checkout --quiet --force "$1" --
    git submodule update --init
  }
  switch_to "$base"
  code=0
  # `rerun-cmake` is a word of Paddle's own setup.py.
  if grep -q rerun-cmake setup.py; then compile rerun-cmake bdist_wheel; else compile bdist_wheel; fi || code=$?
  ((code)) || mv dist/*.whl build/dev_whl
  switch_to "$head"
  mkdir -p dist && cp build/pr_whl/*.whl dist
  ((code == 0)) || exit "$code"
fi
api_spec DEV build/dev_whl
