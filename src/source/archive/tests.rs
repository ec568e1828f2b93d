//! The unpacker against GNU tar, and against archives that are cut, corrupt or hostile.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use EntryType::{Directory, Link, Regular, Symlink};
use tar::{EntryType, Header};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::base::files::{make_fifo, remove, set_modified};

const PLENTY: Unpacking = Unpacking { strip: 0, max_bytes: 1 << 30, max_entries: 1 << 20 };

/// Runs a script in `directory` and gives its stdout.
fn sh(directory: &Path, script: &str) -> Vec<u8> {
    let output = Command::new("bash").args(["-eo", "pipefail", "-c", script]).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Everything about a tree that an archive can say.
fn picture(root: &Path) -> BTreeMap<PathBuf, String> {
    let describe = |path: &Path| {
        let found = path.symlink_metadata().unwrap();
        let content = match found.is_file() {
            true => hex::encode(<sha2::Sha256 as sha2::Digest>::digest(fs::read(path).unwrap())),
            false => format!("{:?}", fs::read_link(path).ok()),
        };
        // A directory that has no entry of its own gets the time of unpacking.
        let time = (found.mtime() < 1_700_000_000).then(|| (found.mtime(), found.mtime_nsec()));
        format!("{:o} {time:?} x{} {content}", found.mode(), found.nlink())
    };
    let paths = walkdir::WalkDir::new(root).min_depth(1).into_iter().map(|entry| entry.unwrap().into_path());
    paths.map(|path| (path.strip_prefix(root).unwrap().to_owned(), describe(&path))).collect()
}

fn assert_like_gnu_tar(plain: &[u8], packed: &[u8], strip: u32, case: &str) {
    let scratch = tempdir().unwrap();
    fs::write(scratch.path().join("a.tar"), plain).unwrap();
    let options = format!("--no-same-owner --delay-directory-restore --strip-components={strip}");
    sh(scratch.path(), &format!("mkdir theirs && tar -xpf a.tar -C theirs {options}"));
    unpack(packed, &scratch.path().join("ours"), Unpacking { strip, ..PLENTY })
        .unwrap_or_else(|e| panic!("{case}: {e}"));
    let theirs = picture(&scratch.path().join("theirs"));
    assert!(!theirs.is_empty(), "{case}");
    assert_eq!(picture(&scratch.path().join("ours")), theirs, "{case}");
    remove(scratch.path()).unwrap();
}

/// Few names, so that two random trees in one archive collide in every way.
fn random_tree(rng: &mut fastrand::Rng, top: &Path) {
    let long = "long".repeat(38);
    let names = ["a", "b", "c d", "名", ".e", &long];
    fs::create_dir(top).unwrap();
    let mut directories = vec![top.to_owned()];
    let mut files = Vec::<PathBuf>::new();
    for _ in 0..rng.usize(1..40) {
        let path = rng.choice(&directories).unwrap().join(rng.choice(names).unwrap());
        if path.symlink_metadata().is_ok() || path.as_os_str().len() > 700 {
            continue;
        }
        match rng.u8(..10) {
            0..=2 => directories.extend(fs::create_dir(&path).map(|()| path)),
            3 => symlink(rng.choice(["a", "../b", "/nowhere//x", &long]).unwrap(), &path).unwrap(),
            4 if !files.is_empty() => fs::hard_link(rng.choice(&files).unwrap(), &path).unwrap(),
            5 if rng.u8(..4) == 0 => make_fifo(&path).unwrap(),
            _ => {
                let size = rng.choice([0, 1, 511, 512, 513, 9000, 9000, 70_000, (1 << 20) + 1]).unwrap();
                fs::write(&path, vec![rng.u8(..); size]).unwrap();
                let mode = rng.choice([0o644, 0o755, 0o444, 0o600, 0o666]).unwrap();
                fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
                files.push(path);
            }
        }
    }
    for path in walkdir::WalkDir::new(top).into_iter().map(|entry| entry.unwrap().into_path()) {
        let time = std::time::UNIX_EPOCH + std::time::Duration::new(rng.u64(..1_600_000_000), rng.u32(..1_000_000_000));
        set_modified(&path, time).unwrap();
    }
}

#[test]
fn property_random_archives_give_the_tree_that_gnu_tar_gives() {
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let scratch = tempdir().unwrap();
        random_tree(&mut rng, &scratch.path().join("top"));
        let format = rng.choice(["gnu", "posix", "oldgnu"]).unwrap();
        let (member, strip) =
            rng.choice([("top", 0), ("top", 1), ("./top", 1), ("./top", 2), ("-C top .", 0)]).unwrap();
        let mut script = format!("tar --format={format} -cf a.tar {member}");
        if rng.bool() {
            // The same names once more, with other content: the later entry wins.
            script += &format!(
                "; chmod -R u+w top; find top -type f -exec truncate -s 7 {{}} + ; tar --format={format} -rf a.tar {member}"
            );
        }
        let plain = sh(scratch.path(), &format!("{script}; cat a.tar"));
        let packer = rng.choice(["cat", "zstd -q", "pzstd -q", "zstd -q --long=30", "gzip -1", "xz -0"]).unwrap();
        let packed = sh(scratch.path(), &format!("cat a.tar | {packer}"));
        assert_like_gnu_tar(&plain, &packed, strip, &format!("seed {seed}: {script} | {packer}"));
    }
}

/// An archive with names exactly as given, however wrong.
fn handmade(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, name, content) in entries {
        let mut header = Header::new_ustar();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        let is_link = matches!(kind, EntryType::Symlink | EntryType::Link);
        let (target, content) = if is_link { (*content, "") } else { ("", *content) };
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(*kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        header.set_mtime(1);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

fn attempt(archive: &[u8], how: Unpacking) -> (TempDir, Result<Unpacked, String>) {
    let scratch = tempdir().unwrap();
    let result = unpack(archive, &scratch.path().join("root"), how).map_err(|error| error.to_string());
    (scratch, result)
}

fn refusal(archive: &[u8]) -> String {
    attempt(archive, PLENTY).1.unwrap_err()
}

#[test]
fn later_entries_replace_earlier_ones_of_any_kind() {
    let archive = handmade(&[
        (Regular, "was-file", "x"),
        (Directory, "was-file", ""),
        (Directory, "was-directory", ""),
        (Regular, "was-directory", "y"),
        (Symlink, "was-link", "elsewhere"),
        (Regular, "was-link", "z"),
        (Regular, "linked", "old"),
        (Link, "keeps-old", "linked"),
        (Regular, "linked", "new"),
        (Regular, "/absolute/name", "a"),
    ]);
    assert_like_gnu_tar(&archive, &archive, 0, "replacing");
}

#[test]
fn no_archive_escapes() {
    let outside = tempdir().unwrap();
    fs::write(outside.path().join("victim"), "untouched").unwrap();
    let place = outside.path().to_str().unwrap();
    let before = picture(outside.path());
    let victim = format!("{place}/victim");
    let mode = outside.path().metadata().unwrap().mode();
    for entries in [
        &[(Regular, "../x", "x")][..],
        &[(Regular, "a/../../x", "x")],
        &[(Symlink, "l", place), (Regular, "l/victim", "x")],
        &[(Symlink, "l", place), (Directory, "l/", "")],
        &[(Symlink, "l", place), (Symlink, "l/new", "x")],
        &[(Symlink, "l", place), (Link, "h", "l/victim")],
        &[(Directory, "d", ""), (Symlink, "d", place), (Regular, "d/victim", "x")],
        &[(Symlink, "l", place), (Link, "h", "l"), (Regular, "h/victim", "x")],
        &[(Link, "h", &victim)],
        &[(Link, "h", "../victim")],
    ] {
        let error = refusal(&handmade(entries));
        assert!(error.contains("tries to escape"), "{entries:?}: {error}");
    }
    // This one is no escape: the file replaces the link.
    assert!(attempt(&handmade(&[(Symlink, "l", &victim), (Regular, "l", "x")]), PLENTY).1.is_ok());
    assert_eq!((picture(outside.path()), outside.path().metadata().unwrap().mode()), (before, mode));
}

#[test]
fn a_cut_anywhere_is_an_error() {
    let scratch = tempdir().unwrap();
    sh(scratch.path(), "seq 300 >a; seq 200 >b; tar -b 1 -cf a.tar a b");
    for packer in ["cat", "zstd -q", "pzstd -q", "gzip", "xz"] {
        let packed = sh(scratch.path(), &format!("{packer} <a.tar"));
        // A plain tar is whole once the first of its two end blocks is there.
        let whole = packed.len() - if packer == "cat" { 512 } else { 0 };
        for length in (0..whole).step_by(32).chain([whole - 1]) {
            let error = refusal(&packed[..length]);
            let is_apt = ["cut short", "is empty", "not a tar archive"].iter().any(|words| error.contains(words));
            assert!(is_apt, "{packer} at {length}: {error}");
        }
    }
}

#[test]
fn a_wrong_checksum_after_the_end_marker_is_noticed() {
    let scratch = tempdir().unwrap();
    for (packer, from_end) in [("zstd -q", 1), ("gzip", 6)] {
        let mut packed = sh(scratch.path(), &format!("seq 300 >a; tar -c a | {packer}"));
        *packed.iter_mut().nth_back(from_end).unwrap() ^= 1;
        assert!(refusal(&packed).contains("corrupt"), "{packer}");
    }
}

#[test]
fn every_frame_is_read_whatever_comes_first() {
    let plain = handmade(&[(Regular, "a", "1"), (Regular, "b", "2")]);
    let halves = [&plain[..1024], &plain[1024..]].map(|half| zstd::encode_all(half, 1).unwrap()).concat();
    for magic in 0x50..=0x5f {
        let skippable = [magic, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 9];
        assert_like_gnu_tar(&plain, &[&skippable[..], &halves, &skippable].concat(), 0, "skippable frames");
    }
    let scratch = tempdir().unwrap();
    fs::write(scratch.path().join("a.tar"), &plain).unwrap();
    let padded = sh(scratch.path(), "head -c 1024 a.tar | gzip; tail -c +1025 a.tar | gzip; head -c 700 /dev/zero");
    assert_like_gnu_tar(&plain, &padded, 0, "gzip members and padding");
}

#[test]
fn git_archives_and_gnu_sparse_files_come_out_right() {
    let scratch = tempdir().unwrap();
    let commit = "GIT_COMMITTER_DATE=2001-01-01T00:00:00 git -c user.name=a -c user.email=a@b commit -qm x";
    let from_git =
        sh(scratch.path(), &format!("git init -q; echo x >f; git add f; {commit}; git archive --prefix=p/ HEAD"));
    assert_like_gnu_tar(&from_git, &from_git, 1, "git archive");
    let sparse = sh(
        scratch.path(),
        "truncate -s 3M s; echo x >>s; truncate -s 5M s; touch -d @5 s; tar --sparse --format=gnu -c s",
    );
    assert_like_gnu_tar(&sparse, &sparse, 0, "sparse");
    assert!(attempt(&sparse, Unpacking { max_bytes: 1 << 20, ..PLENTY }).1.unwrap_err().contains("limits.unpacked"));
    assert!(refusal(&sh(scratch.path(), "tar --sparse --format=posix -c s")).contains("a sparse file in pax form"));
}

#[test]
fn a_pax_size_overrules_the_header_and_hides_no_entry() {
    let inner = handmade(&[(Regular, "hidden", "")]);
    let outer = handmade(&[(EntryType::XHeader, "pax", "12 size=512\n"), (Regular, "shown", "")]);
    let archive = [&outer[..1536], &inner].concat();
    let (scratch, result) = attempt(&archive, PLENTY);
    assert_eq!(result, Ok(Unpacked { bytes: 512, entries: 1 }));
    assert_eq!(fs::read(scratch.path().join("root/shown")).unwrap(), inner[..512]);
}

#[test]
fn what_cannot_be_unpacked_is_refused_by_name() {
    let mut odd_version = handmade(&[(EntryType::GNULongName, "././@LongLink", "long-name"), (Regular, "long", "")]);
    let mut header = Header::from_byte_slice(&odd_version[..512]).clone();
    header.as_mut_bytes()[263..265].fill(0);
    header.set_cksum();
    odd_version[..512].copy_from_slice(header.as_bytes());
    assert!(refusal(&odd_version).contains("unknown version"));
    assert!(refusal(&handmade(&[(EntryType::Char, "null", "")])).contains("`null` is a device"));
    assert!(refusal(b"<html>Access denied</html>").contains("starts with \"<html>Access"));
    assert!(refusal(&handmade(&[(EntryType::GNULongName, "x", &"x".repeat(5 << 20))])).contains("megabytes of names"));

    let two = handmade(&[(Regular, "a", "1"), (Regular, "b", "2")]);
    assert!(attempt(&two, Unpacking { max_entries: 1, ..PLENTY }).1.unwrap_err().contains("limits.entries"));
    assert!(attempt(&two, Unpacking { strip: 1, ..PLENTY }).1.unwrap_err().contains("leaves nothing"));
}

#[test]
fn a_file_that_is_deleted_while_the_rest_is_unpacked_is_missed() {
    let scratch = tempdir().unwrap();
    let root = scratch.path().join("root");
    let finished = std::thread::scope(|scope| {
        let mut tree = tree::Tree::create(scope, &root)?;
        let stamp = writers::Stamp { mode: 0o644, modified: std::time::UNIX_EPOCH };
        tree.file("old".into(), stamp, 0, false, &mut io::empty())?;
        // This waits until the file has been written.
        tree.hard_link(Path::new("link"), Path::new("old"))?;
        fs::remove_file(root.join("old")).unwrap();
        tree.finish()
    });
    assert!(finished.unwrap_err().to_string().contains("`old` was deleted"));
}

#[test]
fn set_id_bits_are_dropped() {
    let scratch = tempdir().unwrap();
    let (unpacked, _) = attempt(&sh(scratch.path(), "echo >a; tar --mode=6755 -c a"), PLENTY);
    assert_eq!(unpacked.path().join("root/a").metadata().unwrap().mode() & 0o7777, 0o755);
}
