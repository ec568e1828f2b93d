//! The bundled `paddle-build` job, really building a small C extension with this machine's gcc, Python and ccache.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use serde_json::json;

use crate::support::*;

const PROJECT: &str = r#"
git init -qb develop Paddle; cd Paddle; mkdir python tools; touch python/requirements.txt; printf '%s\n' build dist '*.egg-info' >.gitignore
cat >setup.py <<'END'
import os
from setuptools import Extension, setup
os.environ["CC"] = "ccache gcc"
setup(name="paddlepaddle_gpu", version="0.0.0", ext_modules=[Extension("libpaddle", ["paddle.c"])], options={"build_ext": {"force": 1}})
END
cat >paddle.c <<'END'
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "libpaddle", "old_api"};
PyMODINIT_FUNC PyInit_libpaddle(void) { return PyModule_Create(&module); }
END
echo 'import libpaddle; print(libpaddle.__doc__)' >tools/print_signatures.py
git add .; git commit -qm base; git checkout -qb test; sed -i s/old_api/new_api/ paddle.c; git commit -qam change
cd ..; tar -c Paddle | zstd -q >Paddle.tar.gz
mkdir -p image/{etc,root,tmp}; ln -s usr/{bin,lib,lib64} image; echo root:x:0:0::/root:/bin/sh >image/etc/passwd; tar -C image -cf image.tar ."#;

#[test]
fn it_builds_cold_and_warm_with_and_without_the_bases_wheel_and_fails_with_7() {
    let sandbox = Sandbox::new();
    sandbox.sh(PROJECT);
    docker(&format!(
        "import -c 'ENV PATH=/usr/bin PIP_NO_INDEX=1' {} test/this-machine",
        sandbox.path("image.tar").display()
    ));
    let github = GitHub::start(&sandbox);
    let has_wheel = Arc::new(AtomicBool::new(false));
    let root = sandbox.root().to_owned();
    let served = has_wheel.clone();
    let store = Server::start(move |request| match &request.path {
        path if path.ends_with("/Paddle.tar.gz") => Reply::new(200, std::fs::read(root.join("Paddle.tar.gz")).unwrap()),
        path if path.starts_with("/PR/build_whl/0/bbbb/") && served.load(SeqCst) => Reply::new(
            200,
            std::fs::read(root.join("cold/build/dev_whl").join(path.rsplit('/').next().unwrap())).unwrap(),
        ),
        _ => Reply::new(404, ""),
    });
    let rewrite =
        json!({"https://paddle-github-action.bj.bcebos.com": store.url, "https://xly-devops.bj.bcebos.com": store.url});
    let runner = json!({"docker": "", "options": "-v /usr:/usr:ro -v /etc/alternatives:/etc/alternatives:ro"});
    sandbox.config(&json!({"rewrite": rewrite, "runners": {"box": runner}}).to_string());
    sandbox.env("PY_VERSION", sandbox.sh("/usr/bin/python3 -V | grep -o '3\\.[0-9]*'")).env("WITH_GPU", "on");
    let run = |flags: &str| sandbox.jobrun(&format!("paddle-build --image test/this-machine {flags}"));
    let specs = |directory: &str| {
        sandbox.sh(&format!("cat {directory}/paddle/fluid/API_{{PR,DEV}}.spec; ls {directory}/dist/*.whl | wc -l"))
    };

    github.set("/files", json!([{"filename": "paddle.c"}, {"filename": "a.py"}]));
    let ran = run("--pr 1234 --artifacts cold");
    ran.passes()
        .says("ipipe_log_param_Ccache_Hit_Rate: 0%")
        .says("so it is built")
        .says(" WITH_CPP_TEST=ON ")
        .says(" WITH_GPU=ON ");
    assert_eq!(specs("cold"), "new_api\nold_api\n1");
    assert_eq!(
        sandbox.sh("cut -d: -f1 cold/build/build_summary.txt | cut -c17- | xargs"),
        "Ccache_Hit_Rate Build_Time Build_Size PR_whl_Size PR_so_Size"
    );

    has_wheel.store(true, SeqCst);
    github.set("/files", json!([{"filename": "a.py"}]));
    let ran = run("--pr 1234 --artifacts warm");
    ran.passes().says("summary: - Ccache Hit Rate: 100%").says("wheel was downloaded").says(" WITH_CPP_TEST=OFF ");
    assert_eq!(specs("warm"), "new_api\nold_api\n1");

    for (with_gpu, image, sources) in [("on", "paddle:cuda126-dev", 2), ("off", "paddle:latest-dev", 1)] {
        let plan = sandbox.jobrun(&format!("paddle-build --pr 1234 -p with_gpu={with_gpu} --dry-run --json")).json();
        assert!(plan.to_string().contains(image), "{plan}");
        assert_eq!(plan["sources"].as_array().unwrap().len(), sources);
    }

    sandbox.sh("echo broken >>Paddle/paddle.c");
    run("--source paddle=Paddle").ends("failed", 7, "phase build").says("Ccache_Hit_Rate");
    run("--source paddle=Paddle -p python_abi=cp314-cp314 -p python_abi=cp39-cp39").is_refused("cp310-cp310");
    run("--source paddle=Paddle -p with_mkl=maybe").is_refused("on/off");
}
