description: Build Paddle's Iluvatar CoreX back end for a pull request, and test it
repo: PaddlePaddle/Paddle
timeout: 2h
concurrency: linux-ixuca-pr-${{ pr.number }}

params:
  git_proxy:
    default: ""
    help: A proxy for git, such as http://oversea-website-proxy.aistudio.public:8888

skip:
  - label: ["skip-ci: ixuca", "skip-ci: all"]
    by: &maintainers [swgu98, risemeup1, XieYunshen, luotao1, ooooo-create, SigureMo]
  - comment: [/skip-ci ixuca, /skip-ci all]
    by: *maintainers
  - approved_by: [YqGe585, yongqiangma]

sources:
  backend:
    git: https://github.com/PaddlePaddle/Paddle-iluvatar.git
    ref: develop
    depth: 1
    merge_pr: ${{ pr.body | capture('\[Paddle-iluvatar PR\]\s*(\d+)') }}
    proxy: ${{ params.git_proxy }}
  paddle: # a repository whose branch `test` has the pull request merged
    archive: https://paddle-github-action.bj.bcebos.com/PR/Paddle/${{ pr.number }}/${{ pr.sha }}/Paddle.tar.gz
    strip: 1
    into: Paddle
    proxy: off
    wait: 30m # Paddle's `clone` job uploads it
    timeout: 30m

container:
  image: ccr-2vdh3abv-pub.cnc.bj.baidubce.com/device/paddle-ixuca:3.3.0
  workdir: /paddle
  # Mounting /dev hides the /dev/shm that --shm-size makes, so --tmpfs puts one back.
  options: >-
    --privileged --cap-add=ALL --pid=host --network host
    --shm-size=128G --tmpfs /dev/shm:rw,exec,size=128g
    -v /dev:/dev -v /usr/src:/usr/src -v /lib/modules:/lib/modules -v /home:/home -v /data:/data
    -v /root/.cache:/root/.cache -v /root/.cache:/root/.ccache

# run_test.sh chooses its own cards, so it must have them all.
devices: {kind: corex, count: all, require_all: true}

env:
  PR_ID: ${{ pr.number }}
  COMMIT_ID: ${{ pr.sha }}
  BRANCH: ${{ pr.base }}
  CI_name: ixuca
  LD_LIBRARY_PATH: /usr/local/corex/lib
  LIBRARY_PATH: /usr/local/corex/lib
  no_proxy: bcebos.com,apiin.im.baidu.com,gitee.com,aliyun.com,.baidu.com,.tuna.tsinghua.edu.cn
  GIT_PROXY: ${{ params.git_proxy or none }}

prelude: |
  export PATH=/usr/local/corex/bin:$PATH
  [ -z "${GIT_PROXY:-}" ] || git config --global http.proxy "$GIT_PROXY"

phases:
  - name: rebase
    workdir: Paddle
    retry: {attempts: 3, delay: 10s}
    fault_on: [75]
    run: |
      git remote add upstream https://github.com/PaddlePaddle/Paddle.git 2>/dev/null || true
      git config pull.rebase false
      git checkout test
      git fetch upstream "+refs/heads/$BRANCH:refs/remotes/upstream/$BRANCH" || exit 75
      if ! git rebase "upstream/$BRANCH"; then
        git rebase --abort || true
        echo "Warning: the rebase onto $BRANCH failed, so this tests the pull request as it was merged." >>"$JOBRUN_SUMMARY"
      fi
      git log --oneline -5

  - name: tools
    fault_on: [75]
    run: command -v patchelf || apt-get install -y patchelf || exit 75

  - name: build
    run: bash build_paddle.sh

  - name: install
    run: pip install Paddle/build/python/dist/paddlepaddle_iluvatar*.whl

  - name: test-deps
    retry: {attempts: 2, delay: 20s}
    allow_failure: true
    run: pip install parameterized pyyaml

  - name: test
    needs_devices: true
    workdir: tests
    env: {FLAG_SKIP_FLOAT64: 1}
    run: bash run_test.sh
