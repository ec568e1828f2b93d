use super::*;

#[test]
#[ignore = "a benchmark"]
fn a_large_graph() {
    let sandbox = Sandbox::new();
    let mut rng = fastrand::Rng::with_seed(1);
    let line = |unit: u32| {
        format!(
            "OP_CATEGORY;c{};OP_NAME;op{unit};DEPENDENCIES;op{};op{}\n",
            unit % 20,
            rng.u32(..10_000),
            rng.u32(..10_000)
        )
    };
    sandbox.write("build/tmp/ops_config.txt", (0..10_000).map(line).collect::<String>());
    let places = ["op_api", "op_host", "op_host/arch22", "op_host/arch35", "op_graph", "op_kernel"];
    let path =
        |file: u32| format!("c{}/op{}/{}/file{file}.cpp\n", file % 20, file % 10_000, rng.choice(places).unwrap());
    sandbox.write("changed", (0..30_000).map(path).collect::<String>());
    let [seconds] = medians(5, |_| {
        [timed(&sandbox, &format!("{} affected ascend-ops --changed changed --json >groups", binary()))]
    });
    assert_eq!(sandbox.read("groups").matches("\"suite\"").count(), 5);
    report("jobrun affected: 10,000 units, 30,000 changed files", format!("{seconds:.2} s"));
}
