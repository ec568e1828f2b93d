//! Gives any bytes to each parser that we wrote. None may panic. Each returns whether it accepted them.
//!
//! The tests here try seeded changes to the files in `fuzz/seeds`. `scripts/fuzz` lets libFuzzer search further.

use std::time::Duration;

use async_trait::async_trait;

use super::init::starter;
use crate::{
    base::{Environment, Invalid, Origin, files, text::plain},
    cards::{Detail, Kinds, TOOLS},
    engine::host_config,
    lang::{docker_flags::RunOptions, expr::Resolved, yaml},
    model::Fault,
    plan::check_job,
    report::junit,
    runner::docker::Dockerfile,
    shell::{Program, Shell},
    source::archive::{Unpacking, unpack},
    spec::{config::Config, job::Job},
};

/// An error is shown with its line, which takes code of its own.
fn show<T>(read: Result<T, Invalid>) -> Option<T> {
    read.inspect_err(|invalid| drop(invalid.render(plain))).ok()
}

/// As a job file and as a config.
pub fn yaml_tree(data: &[u8]) -> bool {
    let origin = Origin::Bundled("fuzz.yml".into());
    let Some(tree) = show(yaml::parse(origin.clone(), String::from_utf8_lossy(data).into())) else { return false };
    let is_config = show(tree.decode::<Config>()).is_some();
    let job = Job::from_tree(&origin, &tree).and_then(|job| check_job(job, Config::default(), &Environment::default()));
    show(job).is_some() || is_config
}

/// One word on each line.
pub fn docker_flags(data: &[u8]) -> bool {
    let words: Vec<Resolved> = String::from_utf8_lossy(data).lines().map(|word| Resolved::Known(word.into())).collect();
    let mut options = RunOptions::default();
    options.extend(&words, &Environment::default()).map(|()| host_config(&options)).is_ok()
}

/// A line that `init --from-docker` takes.
pub fn docker_run_line(data: &[u8]) -> bool {
    show(starter::from_docker(&String::from_utf8_lossy(data), &Kinds::default(), &Environment::default())).is_some()
}

/// A machine on which every program prints the same.
struct Answering(String);

#[async_trait]
impl Shell for Answering {
    async fn ask(&self, _: &Program) -> Result<String, Fault> {
        Ok(self.0.clone())
    }

    fn idle_timeout(&self) -> Duration {
        Duration::from_secs(60)
    }
}

/// As the output of each command of each vendor's tool.
pub fn vendor_tables(data: &[u8]) -> bool {
    let machine = Answering(format!("found\n{}", String::from_utf8_lossy(data)));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    TOOLS.map(|tool| runtime.block_on(tool.survey(&machine, Detail::Numbering)).is_ok()).contains(&true)
}

/// As the file that an image is built from.
pub fn dockerfile(data: &[u8]) -> bool {
    let mut file = Dockerfile::new(data);
    file.rename(Vec::from_iter(file.frontend()));
    let stages = file.stages();
    file.question(&stages);
    let images = stages.images(None);
    let has_images = !images.is_empty();
    file.rename(images);
    has_images
}

/// As a JUnit report.
pub fn junit(data: &[u8]) -> bool {
    junit::read_cases(data, str::to_owned).is_ok()
}

/// It also must write nothing beside the directory that it is given.
pub fn archive(data: &[u8]) -> bool {
    let scratch = tempfile::tempdir().unwrap();
    let parent = scratch.path().join("parent");
    std::fs::create_dir(&parent).unwrap();
    let strip = data.len() as u32 % 2;
    let how = Unpacking { strip, max_bytes: 1 << 20, max_entries: 100, has_checksum: false };
    let unpacked = unpack(data, &parent.join("root"), how);
    files::remove(&parent.join("root")).unwrap();
    std::fs::remove_dir(parent).unwrap();
    std::fs::remove_dir(scratch.path()).unwrap();
    unpacked.is_ok()
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write, path::Path};

    use proptest::{
        collection::vec,
        prelude::*,
        sample::{Index, select},
    };

    use super::*;
    use crate::base::testing::seeded;

    /// Pieces that mean something to a parser, or that are easy to cut in the wrong place.
    const PIECES: [&str; 30] = [
        "\n",
        "\r",
        "\t",
        " ",
        "\0",
        "\u{feff}",
        "é",
        "文",
        "\"",
        "'",
        "\\",
        "$",
        "${{",
        "}}",
        "{",
        "[",
        "<",
        ">",
        "|",
        ":",
        ",",
        "=",
        "-",
        "/",
        "..",
        "#",
        "&a",
        "*a",
        "-1",
        "99999999999999999999",
    ];

    fn seeds(parser: &str) -> Vec<Vec<u8>> {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(parser);
        let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths.iter().map(|path| fs::read(path).unwrap()).collect()
    }

    /// One of `seeds`, with a few stretches replaced.
    fn changed(seeds: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
        let piece = prop_oneof![select(&PIECES[..]).prop_map(|piece| piece.into()), vec(any::<u8>(), 0..3)];
        let length = prop_oneof![4 => 0..3usize, 1 => 0..200usize];
        (select(seeds), vec((any::<Index>(), length, piece), 1..5)).prop_map(|(mut data, changes)| {
            for (start, length, piece) in changes {
                let start = start.index(data.len() + 1);
                data.splice(start..(start + length).min(data.len()), piece);
            }
            data
        })
    }

    /// A tar whose headers have bytes changed. Their checksums are right, so that the changes are read.
    fn tar_with_changed_headers() -> impl Strategy<Value = Vec<u8>> {
        // The name, the numbers, the type and the link's target.
        let offset = prop_oneof![0..12usize, 100..148usize, 156..170usize];
        let byte = prop_oneof![select(&b"./0125678LKSxg\0"[..]), any::<u8>()];
        (select(seeds("archive")), vec((any::<Index>(), offset, byte), 1..6)).prop_map(|(mut data, changes)| {
            let mut headers: Vec<&mut [u8]> =
                data.chunks_mut(512).filter(|block| block[257..].starts_with(b"ustar")).collect();
            for (which, offset, byte) in changes {
                let block = which.get_mut(&mut headers);
                block[offset] = byte;
                let mut header = tar::Header::from_byte_slice(block).clone();
                header.set_cksum();
                block.copy_from_slice(header.as_bytes());
            }
            data
        })
    }

    fn packed_archives() -> Vec<Vec<u8>> {
        let pack = |tar: Vec<u8>| {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            gzip.write_all(&tar).unwrap();
            let xz = liblzma::encode_all(&tar[..], 0).unwrap();
            let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
            bzip2.write_all(&tar).unwrap();
            let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
            lz4.write_all(&tar).unwrap();
            [
                gzip.finish().unwrap(),
                bzip2.finish().unwrap(),
                lz4.finish().unwrap(),
                xz,
                zstd::encode_all(&tar[..], 1).unwrap(),
                tar,
            ]
        };
        seeds("archive").into_iter().flat_map(pack).collect()
    }

    /// Changes to an input that is refused at its first line would try nothing.
    #[test]
    fn every_seed_is_accepted() {
        let check = |name: &str, parse: fn(&[u8]) -> bool| {
            seeds(name).iter().enumerate().for_each(|(index, seed)| assert!(parse(seed), "seed {index} of {name}"));
        };
        check("yaml_tree", yaml_tree);
        check("docker_flags", docker_flags);
        check("docker_run_line", docker_run_line);
        check("vendor_tables", vendor_tables);
        check("dockerfile", dockerfile);
        check("junit", junit);
        check("archive", archive);
    }

    proptest! {
        #![proptest_config(seeded(400))]

        #[test]
        fn a_yaml_tree_never_panics(data in changed(seeds("yaml_tree"))) {
            yaml_tree(&data);
        }

        #[test]
        fn docker_flags_never_panic(data in changed(seeds("docker_flags"))) {
            docker_flags(&data);
        }

        #[test]
        fn a_docker_run_line_never_panics(data in changed(seeds("docker_run_line"))) {
            docker_run_line(&data);
        }

        #[test]
        fn a_vendors_table_never_panics(data in changed(seeds("vendor_tables"))) {
            vendor_tables(&data);
        }

        #[test]
        fn a_dockerfile_never_panics(data in changed(seeds("dockerfile"))) {
            dockerfile(&data);
        }

        #[test]
        fn a_junit_report_never_panics(data in changed(seeds("junit"))) {
            junit(&data);
        }

        #[test]
        fn an_archive_never_panics_or_escapes(data in prop_oneof![changed(packed_archives()), tar_with_changed_headers()]) {
            archive(&data);
        }
    }
}
