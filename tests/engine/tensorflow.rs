//! The bundled `tensorflow` job, on stand-ins for bazel and TensorFlow's build scripts.

use serde_json::{Value, json};

use crate::support::*;

/// Each stand-in prints its command line with a bar before each word, and its variables.
const TREE: &str = r#"
mkdir -p tf/tensorflow/tools/ci_build/{builds,install}; cd tf/tensorflow/tools/ci_build
printf '%s\n' '#!/bin/bash' 'printf "|%s" "${0#/bin/}" "$@"; echo; env | sed "s/^/env /"' \
  'echo "<$(id -u) $(cat /pips) $(ls $HOME | wc -l)>"; touch $HOME/$RANDOM$RANDOM; exit ${EXIT:-0}' >bazel
for name in pip android android_full benchmark; do cp bazel builds/$name.sh; done
printf '%s\n' '#!/bin/bash' '"${@:2}"' >builds/configured
for name in pip python3.6_pip; do echo "echo $name >/pips" >install/install_${name}_packages.sh; done
chmod +x bazel builds/* install/*
for type in cpu gpu android; do
  printf '%s\n' 'FROM test/full' 'COPY bazel /bin/' 'COPY install /install' 'RUN /install/install_pip_packages.sh' >Dockerfile.$type
done"#;

fn machine() -> Sandbox {
    let sandbox = Sandbox::unprivileged().with_builders();
    sandbox.sh(TREE);
    sandbox.tool("nvidia-smi", "echo index, compute_cap; seq -f '%g, 7.5' 0 7");
    sandbox.config(
        &json!({"device_kinds": {"cuda": {"tool": "nvidia-smi", "node": device_nodes("card{0..7}") + "/card{id}"}}})
            .to_string(),
    );
    sandbox
}

fn run(sandbox: &Sandbox, variables: &Value, flags: &str) -> Ran {
    let mut command = sandbox.command(&format!("tensorflow --source tensorflow=tf {flags}"));
    command.envs(variables.as_object().unwrap().iter().map(|(name, value)| (name, value.as_str().unwrap())));
    sandbox.spawn(command).finish()
}

fn commands(ran: &Ran) -> Value {
    ran.stdout
        .lines()
        .filter_map(|line| line.strip_prefix('|'))
        .filter(|line| !line.starts_with(' '))
        .map(|line| json!(line.split('|').collect::<Vec<_>>()))
        .collect()
}

#[test]
#[ignore = "needs $JOBRUN_CASES"]
fn recorded_combinations_run_the_originals_commands_first_half() {
    check_recorded(0..34);
}

#[test]
#[ignore = "needs $JOBRUN_CASES"]
fn recorded_combinations_run_the_originals_commands_second_half() {
    check_recorded(34..67);
}

fn check_recorded(part: std::ops::Range<usize>) {
    let sandbox = machine();
    let cases = recorded("tensorflow/combinations.jsonl");
    assert_eq!(cases.len(), 67);
    for case in &cases[part] {
        let ran = run(&sandbox, &case["env"], "");
        match case["result"].as_str().unwrap() {
            "skipped" => _ = ran.ends("skipped", 0, "pip"),
            "refused" => _ = ran.is_refused("is not one of"),
            _ => {
                assert_eq!(commands(ran.passes()), case["commands"], "{}", case["env"]);
                let names = [
                    "TF_NEED_CUDA",
                    "TF_CUDA_CLANG",
                    "TF_DOWNLOAD_CLANG",
                    "TF_NIGHTLY",
                    "TF_BUILD_BAZEL_CLEAN",
                    "CI_BUILD_PYTHON",
                ];
                let set = ran.stdout.lines().filter_map(|line| line.strip_prefix("env ")?.split_once('='));
                assert_eq!(
                    set.filter(|(name, _)| names.contains(name)).collect::<Value>(),
                    case["container_env"],
                    "{}",
                    case["env"]
                );
            }
        }
    }
}

#[test]
fn a_gpu_build_gets_its_cards_its_image_its_user_and_a_lasting_cache() {
    let sandbox = machine();
    let mut variables = json!({
        "TF_BUILD_CONTAINER_TYPE": "GPU", "TF_BUILD_PYTHON_VERSION": "Python3.6", "TF_BUILD_IS_PIP": "no_pip", "TF_GPU_COUNT": "2",
        "TF_BUILD_OPTIONS": "mavx_dbg", "TF_SKIP_CONTRIB_TESTS": "0", "TF_BUILD_APPEND_ARGUMENTS": "--test_arg='a b' *",
    });
    let ran = run(&sandbox, &variables, "");
    ran.passes()
        .says("|--config=cuda|-c|opt|--copt=-g|--copt=-mavx|--local_test_jobs=2|")
        .says("|--test_arg=a b|*|")
        .never_says("contrib/");
    ran.says("<65534 python3.6_pip 0>").says("env TF_CUDA_COMPUTE_CAPABILITIES=7.5").says("env JOBRUN_DEVICES=0,1");
    variables["TF_BUILD_APPEND_CI_DOCKER_EXTRA_PARAMS"] = "-e TF_CUDA_COMPUTE_CAPABILITIES=3.5 -e EXIT=4".into();
    run(&sandbox, &variables, "")
        .ends("failed", 4, "")
        .says("is up to date")
        .says("python3.6_pip 1>")
        .says("env TF_CUDA_COMPUTE_CAPABILITIES=3.5");
    run(&sandbox, &variables, "-p \"append_arguments=--a='b\"").ends("failed", 1, "").never_says("|bazel");
    variables["TF_BUILD_DRY_RUN"] = "true".into();
    run(&sandbox, &variables, "")
        .passes()
        .says("bazel test --test_summary")
        .never_says("<65534")
        .never_says("devices: took");
    run(&sandbox, &variables, "-p container_type=android_full -p is_pip=both").ends("skipped", 0, "Android");
    run(&sandbox, &variables, "-p options=fast").is_refused("FASTBUILD, OPT");
}

#[test]
fn a_mac_builds_on_the_host() {
    let sandbox = machine();
    sandbox.sh("cp tf/tensorflow/tools/ci_build/bazel bin");
    sandbox.tool("uname", "echo Darwin");
    sandbox.tool("python3.5", "");
    let variables =
        json!({"TF_BUILD_CONTAINER_TYPE": "cpu", "TF_BUILD_PYTHON_VERSION": "python3.5", "TF_BUILD_IS_PIP": "pip"});
    let ran = run(&sandbox, &variables, "--runner host");
    ran.passes()
        .says("pip.sh|cpu|--test_tag_filters=-no_oss,-oss_serial,-benchmark-test,-nomac|")
        .says("|--genrule_strategy=standalone|-c|opt");
    ran.says("/bin/python3.5\n").never_says("CI_BUILD_PYTHON");
}
