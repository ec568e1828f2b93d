use std::time::Instant;

use bytes::Bytes;

use super::*;

fn serve(archive: Vec<u8>) -> Server {
    let archive = Bytes::from(archive);
    Server::start(move |request| Reply::tagged(request, "1", archive.clone()).paced(100_000_000))
}

fn job(sandbox: &Sandbox, url: &str) {
    sandbox.job(&format!("sources: {{s: {{archive: '{url}', strip: 1}}}}\n{FIVE_PHASES}"));
}

/// Nothing is deleted until all unpacking has been timed: ext4 is slow to reuse inodes that were just freed.
#[test]
#[ignore = "a benchmark"]
fn a_large_source_tree() {
    let sandbox = Sandbox::new();
    let server = serve(std::fs::read(std::env::var("JOBRUN_BENCH_TREE").unwrap()).unwrap());
    let url = &server.url;
    let container =
        |directory: &str| format!("c=$(docker run -dt -v $PWD/{directory}:/w test/full /bin/bash); {FIVE_EXECS}");
    let [cold, again, by_hand, original, memory] = medians(3, |round| {
        job(&sandbox, &format!("{url}/{round}"));
        let (cold, memory) = timed_jobrun(&sandbox, "");
        let (again, _) = timed_jobrun(&sandbox, "");
        let piped = format!("piped{round}");
        let saved = format!("saved{round}");
        let by_hand =
            format!("mkdir {piped}; curl -s {url} | tar -C {piped} -I zstd -x; {}; docker rm -f $c", container(&piped));
        let original = format!(
            "mkdir {saved}; wget -qO a.zst {url}; tar -C {saved} -I pzstd -xpf a.zst; rm a.zst; {}; docker stop $c; docker rm $c",
            container(&saved)
        );
        [cold, again, timed(&sandbox, &by_hand), timed(&sandbox, &original), memory]
    });
    let [deleting] = medians(3, |round| [timed(&sandbox, &format!("rm -rf saved{round}"))]);
    compare("The tree and five empty phases, cold, beside the original's steps", cold, original + deleting);
    compare("The same, beside curl | tar and docker by hand, deleting nothing", cold, by_hand);
    compare("The same, run again, beside the original's steps", again, original + deleting);
    report("Peak memory, cold", format!("{memory:.0} MB"));

    sandbox.config("limits: {cache: 4g}");
    let (evicting, _) = timed_jobrun(&sandbox, "");
    let began = Instant::now();
    assert_eq!(sandbox.sh("ls home/cache/sources-v1 | wc -l"), "2", "of the three trees");
    eventually("the deletion", || sandbox.sh("sleep 0.1; ls home/cache/trash").is_empty());
    report(
        "A run again that evicts one such tree",
        format!("{evicting:.2} s, then {:.1} s in the background", began.elapsed().as_secs_f64()),
    );
}

#[test]
#[ignore = "a benchmark"]
fn memory_with_ten_times_the_files() {
    let sandbox = Sandbox::new();
    let _disk = Disk::mount(&sandbox, "home", "size=8g,nr_inodes=2m");
    let [usual, tenfold] = [84_000, 840_000].map(|files| {
        let mut archive = tar::Builder::new(zstd::Encoder::new(Vec::new(), 1).unwrap());
        for index in 0..files {
            let mut header = tar::Header::new_gnu();
            header.set_size(100);
            header.set_mode(0o644);
            archive
                .append_data(
                    &mut header,
                    format!("top/{}/{}/file-{index}.c", index / 1600, index / 16),
                    &[b'x'; 100][..],
                )
                .unwrap();
        }
        job(&sandbox, &serve(archive.into_inner().unwrap().finish().unwrap()).url);
        timed_jobrun(&sandbox, "").1
    });
    report("Peak memory with 84,000 small files, and with 840,000", format!("{usual:.0} MB, {tenfold:.0} MB"));
}
