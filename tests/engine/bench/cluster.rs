use super::*;

#[test]
#[ignore = "a benchmark"]
fn a_killed_runs_pod() {
    let sandbox = Sandbox::on_cluster();
    let cluster = Cluster::shared();
    sandbox.config(&serde_json::json!({"runners": {"cluster": cluster.runner()}}).to_string());
    let [seconds] = medians(5, |_| [timed_jobrun(sandbox.job(FIVE_PHASES), "").0]);
    report("Five empty phases on Kubernetes", format!("{seconds:.1} s"));
    let until_gone = |_| {
        let mut started = sandbox.job("phases: [{run: echo ready; sleep 600}]").start("job.yml");
        started.wait_for("ready\n").kill_with_children();
        let killed = Instant::now();
        let run = started.wait().run;
        eventually("the pod's end", || cluster.remains(&run).is_empty());
        killed.elapsed().as_secs_f64()
    };
    let worst = (0..10).map(until_gone).fold(0.0, f64::max);
    report("From SIGKILL of jobrun and its watchdog until no pod, worst of 10", format!("{worst:.1} s"));
}
