//! `limits.job_caches`, on an engine and on the host.

use crate::support::*;

/// Each cache gets 1 MiB. The job then waits while the file `stay` is there.
fn job(cache: &str) -> String {
    format!(
        "container: {{image: test/full, options: '-v $BOX:$BOX'}}\ncaches: {{{cache}: kept}}\nphases:
  - run: |
      if [ -e kept/data ]; then echo '<warm>'; else head -c 1048576 /dev/urandom >kept/data; fi
      echo ready; while [ -e $BOX/stay-{cache} ]; do sleep 0.1; done"
    )
}

fn the_least_recently_used_goes_and_never_one_in_use(sandbox: &Sandbox, runner: &str) {
    let limit = |size: &str| sandbox.config(&format!("limits: {{job_caches: {size}}}\nrunners: {{only: {runner}}}"));
    limit("2500k");
    for cache in ["a", "b", "a"] {
        sandbox.run(&job(cache)).passes().never_says("removed");
    }
    sandbox.run(&job("c")).passes();
    eventually("the eviction", || !sandbox.jobrun("doctor").stdout.contains("v1-b-"));

    sandbox.write("stay-a", "");
    let mut user = sandbox.job(&job("a")).start("job.yml");
    user.wait_for("<warm>\nready\n");
    limit("1k");
    sandbox.jobrun("doctor").says("limits.job_caches is 1").says("run `jobrun gc`");
    sandbox.jobrun("gc --dry-run").exits(0).says("would remove the cache").says("v1-c-").never_says("v1-a-");
    sandbox.jobrun("gc").exits(0).says("removed the cache").says("v1-c-").never_says("v1-a-");
    sandbox.sh("rm stay-a");
    user.finish().passes();
    sandbox.jobrun("doctor").says("v1-a-").never_says("v1-c-");
}

#[test]
fn on_an_engine() {
    let sandbox = Sandbox::new();
    let engine = Engine::private(&sandbox);
    the_least_recently_used_goes_and_never_one_in_use(&sandbox, &format!("{{docker: '{}'}}", engine.address()));
    assert_eq!(engine.docker("ps -aq"), "");
}

#[test]
fn on_the_host() {
    the_least_recently_used_goes_and_never_one_in_use(&Sandbox::new(), "{host: true}");
}

#[test]
fn a_cache_that_has_filled_the_disk_does_not_refuse_the_next_run() {
    let sandbox = Sandbox::new();
    let _disk = Disk::mount(&sandbox, "home", "size=16m");
    sandbox.config("limits: {min_free: 4m}\nrunners: {host: {host: true}}");
    sandbox.sh("mkdir -p home/cache/host/v1-old; head -c 14M /dev/zero >home/cache/host/v1-old/big");
    sandbox.jobrun("doctor").says("the largest: v1-old (14");
    sandbox.run("phases: [{run: 'true'}]").passes().says("caches: removed v1-old");
}
