//! The bundled `ascend-ops` job.

use serde_json::json;

use crate::support::*;

const GRAPH: &str = "OP_CATEGORY;act;OP_NAME;gelu;ACLNNTYPE\r\nOP_CATEGORY;act;OP_NAME;geglu;DEPENDENCIES;gelu;norm\n\
OP_CATEGORY;n;OP_NAME;norm;DEPENDENCIES;geglu\nOP_CATEGORY;n;OP_NAME;common\nOP_CATEGORY;act;OP_NAME;relu\n";

#[test]
fn the_bundled_job_configures_selects_and_tests_every_group_without_a_chip() {
    let sandbox = Sandbox::new();
    sandbox.write("image/graph", GRAPH);
    sandbox.write(
        "image/bin/cmake",
        r#"echo "cmake[$JOBRUN_DEVICES] $*"
case $* in
  *ONLY=ON*) mkdir tmp; cp /graph tmp/ops_config.txt ;;
  *GEN_ACLNN=ON*) touch generated ;;
  *GEN_ACLNN=OFF*) mv generated configured ;;
  *nn_op_api_ut*) exit 3 ;;
  *) rm configured && echo '<built>' ;;
esac"#,
    );
    sandbox.sh("chmod +x image/bin/cmake; mkdir -p tree/common/src/framework");
    let image = import_image(&sandbox, "full", &[]);
    sandbox.config(&json!({"device_kinds": {"ascend": {"node": device_nodes("card5") + "/card{id}"}}}).to_string());
    let run = |changed: &str| {
        sandbox.write("changed", changed);
        sandbox.jobrun(&format!("ascend-ops --source ops=tree --changed changed --image {image}"))
    };
    let ran = run("act/relu/op_api/a.cpp\nact/geglu/op_host/arch22/t.cpp");
    ran.ends("failed", 3, "op_api_ut").says("cmake[] -DENABLE_EXPERIMENTAL=FALSE -DPREPROCESS_ONLY=ON ..");
    ran.says("-DOP_API_UT=TRUE -DASCEND_OP_NAME=relu -DASCEND_COMPILE_OPS=relu ..")
        .says("cmake[] --build . --target nn_op_host_ut")
        .says("<built>")
        .never_says("devices: took");
    ran.says(
        "-DASCEND_OP_NAME=geglu;norm -DASCEND_COMPILE_OPS=geglu;gelu;n.common;norm -DASCEND_COMPUTE_UNIT=ascend910b ..",
    );
    run("README.md").passes().says("affected: nothing");
    sandbox.write("tree/common/src/framework/if_onnx_plugin.cpp", "");
    run("common/src/framework/if_onnx_plugin.cpp").ends("failed", 1, "test_if_onnx_plugin.cpp, which does not exist");
}
