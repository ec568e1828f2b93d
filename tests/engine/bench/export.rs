use super::*;

#[test]
#[ignore = "a benchmark"]
fn exporting_a_large_tree() {
    let sandbox = Sandbox::new();
    let minio = Minio::start(&sandbox);
    let tree = std::env::var("JOBRUN_BENCH_TREE").unwrap();
    sandbox.sh(&format!("mkdir tree; tar -C tree -I zstd -xf {tree}"));
    let image = "test/gnu-tar";
    sandbox.sh(&format!("{}/scripts/test-image full tar | docker import - {image}", env!("CARGO_MANIFEST_DIR")));
    let without = format!("container: {image}\nsources: {{s: {{archive: '{tree}'}}}}\nphases: [{{run: ':'}}]");
    let with = format!("{without}\nexports: {{e: {{paths: ., to: 's3://builds/ours'}}}}");
    sandbox.run(&with).passes();
    let upload = format!("zstd -qT0 >packed; curl -sfT packed '{}'", minio.upload_url("theirs"));
    let [with_busybox, ours, in_container, on_host, memory] = medians(5, |_| {
        let (with_busybox, _) = timed_jobrun(sandbox.job(&with), "--image test/full");
        let (whole, memory) = timed_jobrun(sandbox.job(&with), "");
        let (rest, _) = timed_jobrun(sandbox.job(&without), "");
        let container = docker(&format!("run -d -v {}:/w {image} sleep 600", sandbox.path("tree").display()));
        let in_container = timed(&sandbox, &format!("docker exec {container} tar -C /w -c . | {upload}"));
        docker(&format!("rm -f {container}"));
        let on_host = timed(&sandbox, &format!("tar -C tree -c . | {upload}"));
        [with_busybox - rest, whole - rest, in_container, on_host, memory]
    });
    compare("Exporting the tree, beside docker exec tar | zstd -T0 and curl", ours, in_container);
    compare("The same, beside tar | zstd -T0 and curl on the host", ours, on_host);
    compare("The same, if the job's image has busybox's tar", with_busybox, on_host);
    let size =
        |key| sandbox.sh(&format!("curl -sf '{}' | wc -c", minio.download_url(key))).parse::<f64>().unwrap() / 1e6;
    report("Its size, and that from zstd -T0", format!("{:.0} MB, {:.0} MB", size("ours"), size("theirs")));
    report("Peak memory", format!("{memory:.0} MB"));
}
