//! The unpacker against GNU tar, and against archives that are cut, corrupt or hostile.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs, io,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, UNIX_EPOCH},
};

use EntryType::{Directory, Link, Regular, Symlink};
use tar::{EntryType, Header};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::{
    base::files::{make_fifo, remove, set_modified},
    plan::Version,
    source::{Layer, Owner, layers},
};

const PLENTY: Unpacking = Unpacking { strip: 0, max_bytes: 1 << 30, max_entries: 1 << 20, has_checksum: false };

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
        let time =
            (!(1_700_000_000..4_000_000_000).contains(&found.mtime())).then(|| (found.mtime(), found.mtime_nsec()));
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

/// Few names, so that two random trees in one archive collide in every way. The old formats need `is_modest`.
fn random_tree(rng: &mut fastrand::Rng, top: &Path, is_modest: bool) {
    // The last two are in GBK, where a character may end with a backslash.
    let short: [&[u8]; 8] = [b"a", b"b", b"c d", "名".as_bytes(), b".e", b"f\ng", b"\xc3\xfb", b"\x95\x5c"];
    let long = [b"long".repeat(38), b"\xc3\xfb".repeat(70), b"line\n".repeat(30), b"x".repeat(100)];
    let mut names = short.map(OsStr::from_bytes).to_vec();
    if !is_modest {
        names.extend(long.iter().map(|name| OsStr::from_bytes(name)));
    }
    let targets = [&names[..], &["../b", "/nowhere//x"].map(OsStr::new)].concat();
    fs::create_dir(top).unwrap();
    let mut directories = vec![top.to_owned()];
    let mut files = Vec::<PathBuf>::new();
    for _ in 0..rng.usize(1..40) {
        let path = rng.choice(&directories).unwrap().join(rng.choice(&names).unwrap());
        if path.symlink_metadata().is_ok() || path.as_os_str().len() > 700 {
            continue;
        }
        match rng.u8(..11) {
            0..=2 => directories.extend(fs::create_dir(&path).map(|()| path)),
            3 => symlink(rng.choice(&targets).unwrap(), &path).unwrap(),
            4 if !files.is_empty() => fs::hard_link(rng.choice(&files).unwrap(), &path).unwrap(),
            5 if !is_modest && rng.bool() => make_fifo(&path).unwrap(),
            // bsdtar 3.6 cuts a sparse file's name if that is long and not UTF-8.
            6 if path.to_str().is_some() => write_with_holes(rng, &path),
            _ => {
                let size = rng.choice([0, 1, 511, 512, 513, 9000, 9000, 70_000]).unwrap();
                fs::write(&path, vec![rng.u8(..); size]).unwrap();
                let mode = rng.choice([0o644, 0o755, 0o444, 0o600, 0o666]).unwrap();
                fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
                files.push(path);
            }
        }
    }
    for entry in walkdir::WalkDir::new(top).into_iter().map(Result::unwrap) {
        let span = Duration::new(rng.u64(..1_600_000_000), rng.u32(..1_000_000_000));
        let times = [UNIX_EPOCH - span, UNIX_EPOCH + Duration::from_secs(1 << 33) + span];
        match rng.choice(times) {
            Some(time) if !is_modest && entry.file_type().is_file() && rng.bool() => {
                fs::File::open(entry.path()).unwrap().set_modified(time).unwrap();
            }
            _ => set_modified(entry.path(), UNIX_EPOCH + span).unwrap(),
        }
    }
}

fn write_with_holes(rng: &mut fastrand::Rng, path: &Path) {
    let file = fs::File::create(path).unwrap();
    let size = rng.choice([20_000, 300_000, (1 << 20) + 1]).unwrap();
    file.set_len(size).unwrap();
    for _ in 0..rng.choice([0, 1, 3, 40]).unwrap() {
        file.write_all_at(b"data", rng.u64(..size + 9000).min(size - 4)).unwrap();
    }
}

/// Each way to write an archive, and whether its format holds only short names and usual times.
const WRITERS: [(&str, bool); 19] = [
    ("tar --format=v7", true),
    ("tar --format=ustar", true),
    ("tar --format=oldgnu --sparse", false),
    ("tar --format=gnu --owner=a:3000000000 --group=b:3000000000", false),
    ("tar --format=gnu --sparse --label=/a/label", false),
    ("tar --format=gnu --sparse -g $(mktemp -up .)", false),
    ("tar --format=posix --owner=a:3000000000", false),
    ("tar --format=posix --sparse-version=0.0", false),
    ("tar --format=posix --sparse-version=0.1", false),
    ("tar --format=posix --sparse --label=label", false),
    ("tar --format=posix -g $(mktemp -up .)", false),
    ("tar --format=posix --pax-option=$'comment=a\\nb,note:=c\\n\\xff'", false),
    ("bsdtar", false),
    ("LC_ALL=C bsdtar --uid 2000000000", false),
    ("bsdtar --format=pax", false),
    ("bsdtar --format=pax --options=hdrcharset=BINARY", false),
    ("bsdtar --format=gnutar", false),
    ("bsdtar --format=ustar", true),
    ("bsdtar --format=v7", true),
];

#[test]
fn property_random_archives_give_the_tree_that_gnu_tar_gives() {
    let seeds = std::env::var("PROPTEST_CASES").map_or(2 * WRITERS.len(), |cases| cases.parse().unwrap());
    for (seed, (writer, is_modest)) in WRITERS.into_iter().cycle().take(seeds).enumerate() {
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        let scratch = tempdir().unwrap();
        random_tree(&mut rng, &scratch.path().join("top"), is_modest);
        let (member, strip) =
            rng.choice([("top", 0), ("top", 1), ("./top", 1), ("./top", 2), ("-C top .", 0)]).unwrap();
        let mut script = format!("export LC_ALL=C.UTF-8; {writer} -cf a.tar {member}");
        // The same names once more, with other content: the later entry wins.
        let change = "chmod -R u+w top; find top -type f -exec truncate -s 7 {} +";
        // GNU tar appends to no incremental archive, and bsdtar would change an old format on the way.
        let can_append = !writer.contains("-g") && (writer.starts_with("tar") || !is_modest);
        let appender = if writer.starts_with("tar") { "tar" } else { "bsdtar" };
        match rng.u8(..5) {
            0 if can_append => script += &format!("; {change}; {appender} -rf a.tar {member}"),
            1 if can_append => script += &format!("; {change}; {appender} -uf a.tar {member}"),
            2 => script += &format!("; {change}; {writer} -cf b.tar {member}; tar -Af a.tar b.tar"),
            _ => {}
        }
        let plain = sh(scratch.path(), &format!("{script}; cat a.tar"));
        let packers = ["cat", "zstd -q", "pzstd -q", "zstd -q --long=30", "gzip -1", "xz -0", "lz4 -q"];
        let packer = rng.choice(packers).unwrap();
        let packed = sh(scratch.path(), &format!("cat a.tar | {packer}"));
        assert_like_gnu_tar(&plain, &packed, strip, &format!("seed {seed}: {script} | {packer}"));
    }
}

/// That tar takes the sources to an engine or a pod that cannot see jobrun's files.
#[test]
fn property_a_tree_arrives_whole_through_jobruns_own_tar() {
    for seed in 0..10 {
        let scratch = tempdir().unwrap();
        let tree = scratch.path().join("top");
        random_tree(&mut fastrand::Rng::with_seed(seed), &tree, false);
        let layer = Layer {
            name: "s".parse().unwrap(),
            tree: tree.clone(),
            into: ".".parse().unwrap(),
            digest: String::new(),
            version: Version::Unrelated,
            links_out: false,
            git: None,
            seal: None,
            _cache_entry: None,
        };
        let file = fs::File::create(scratch.path().join("a.tar")).unwrap();
        layers::pack(&[layer], &[], Owner::Root, file).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        sh(scratch.path(), "mkdir copy; tar -xopf a.tar -C copy --delay-directory-restore");
        assert_eq!(picture(&scratch.path().join("copy")), picture(&tree), "seed {seed}");
    }
}

#[test]
fn each_compression_that_has_a_flag_is_read_or_named() {
    let scratch = tempdir().unwrap();
    let plain = sh(scratch.path(), "seq 99999 >a; touch -d @5 a; tar -c a");
    let gnu = ["-z", "-j", "-J", "--lzma", "--zstd", "-I lz4"].map(|flag| format!("tar {flag} -c a"));
    // Into a pipe, bsdtar writes zeros after the compressed data.
    let bsd = ["-z", "-j", "-J", "--lzma", "--lzip", "--zstd", "--lz4"].map(|flag| format!("bsdtar {flag} -cf - a"));
    let in_two_streams = ["bzip2", "xz", "lz4"].map(|packer| format!("tar -c a | split -b 300k --filter={packer}"));
    for script in gnu.iter().chain(&bsd).chain(&in_two_streams) {
        assert_like_gnu_tar(&plain, &sh(scratch.path(), script), 0, script);
    }
    for (flag, name) in [("-Z", "compress"), ("--uuencode", "uuencode"), ("--b64encode", "uuencode")] {
        let error = refusal(&sh(scratch.path(), &format!("bsdtar {flag} -cf - a")));
        assert!(error.contains(&format!("packed with {name}")), "{error}");
    }
    for name in ["BZh91AY", "LZIP", "]", "begin here"] {
        let archive = handmade(&[(Regular, name, "x")]);
        assert_like_gnu_tar(&archive, &archive, 0, name);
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
    for packer in ["cat", "zstd -q", "pzstd -q", "gzip", "xz", "lzma", "bzip2", "lz4 -q"] {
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
    for (packer, from_end) in [("zstd -q", 1), ("gzip", 6), ("bzip2", 2), ("lz4 -q", 1)] {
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
fn git_archives_come_out_right() {
    let scratch = tempdir().unwrap();
    let commit = "GIT_COMMITTER_DATE=2001-01-01T00:00:00 git -c user.name=a -c user.email=a@b commit -qm x";
    let from_git =
        sh(scratch.path(), &format!("git init -q; echo x >f; git add f; {commit}; git archive --prefix=p/ HEAD"));
    assert_like_gnu_tar(&from_git, &from_git, 1, "git archive");
}

#[test]
fn a_sparse_file_keeps_its_holes_and_counts_whole_against_the_limit() {
    let scratch = tempdir().unwrap();
    sh(scratch.path(), "truncate -s 3M s; echo x >>s; truncate -s 5M s");
    for writer in ["tar --sparse --format=gnu", "tar --sparse --format=posix", "bsdtar"] {
        let sparse = sh(scratch.path(), &format!("{writer} -cf - s"));
        let (unpacked, result) = attempt(&sparse, PLENTY);
        result.unwrap();
        assert!(unpacked.path().join("root/s").metadata().unwrap().blocks() * 512 < 1 << 20, "{writer}");
        let too_large = attempt(&sparse, Unpacking { max_bytes: 1 << 20, ..PLENTY }).1;
        assert!(too_large.unwrap_err().contains("limits.unpacked"), "{writer}");
    }
}

#[test]
fn attributes_with_any_bytes_hide_nothing() {
    let records = "35 SCHILY.xattr.user.a=\n9 path=x\n\0\n13 path=real\n";
    let global = (EntryType::XGlobalHeader, "global", "14 mtime=77.5\n");
    let archive = handmade(&[global, (EntryType::XHeader, "pax", records), (Regular, "f", "1"), (Regular, "._f", "2")]);
    assert_like_gnu_tar(&archive, &archive, 0, "attributes");
}

#[test]
fn devices_and_their_other_names_are_left_out() {
    let archive = handmade(&[
        (Regular, "dev/null", "replaced"),
        (EntryType::Char, "dev/null", ""),
        (Link, "dev/same", "dev/null"),
        (EntryType::Block, "disk", ""),
        (Regular, "disk", "a file after all"),
        (Link, "linked", "disk"),
    ]);
    let (scratch, result) = attempt(&archive, PLENTY);
    assert_eq!(result.unwrap().devices, ["dev/null", "dev/same"].map(PathBuf::from));
    assert_eq!(sh(scratch.path(), "cd root; find * | sort | xargs"), b"dev disk linked\n");
}

#[test]
fn the_end_marker_may_be_missing_only_if_a_cut_would_show_otherwise() {
    let scratch = tempdir().unwrap();
    sh(scratch.path(), "head -c 2048 /dev/zero >a; touch -d @5 a; tar -cf a.tar a");
    let start = |length: usize, packer: &str| sh(scratch.path(), &format!("head -c {length} a.tar | {packer}"));
    let with_checksum = Unpacking { has_checksum: true, ..PLENTY };
    assert_like_gnu_tar(&start(2560, "cat"), &start(2560, "gzip"), 0, "one stream");
    assert_like_gnu_tar(&start(3072, "cat"), &start(3072, "cat"), 0, "half a marker");
    assert!(attempt(&start(2560, "cat"), with_checksum).1.unwrap().lacks_end_marker);
    for packer in ["cat", "split -b 2k --filter=gzip"] {
        assert!(refusal(&start(2560, packer)).contains("cut short"), "{packer}");
    }
    for length in [512, 1024, 1536, 2048, 2559] {
        assert!(attempt(&start(length, "gzip"), with_checksum).1.unwrap_err().contains("cut short"), "{length}");
    }
}

#[test]
fn a_pax_size_overrules_the_header_and_hides_no_entry() {
    let inner = handmade(&[(Regular, "hidden", "")]);
    let outer = handmade(&[(EntryType::XHeader, "pax", "12 size=512\n"), (Regular, "shown", "")]);
    let archive = [&outer[..1536], &inner].concat();
    let (scratch, result) = attempt(&archive, PLENTY);
    assert_eq!(result, Ok(Unpacked { bytes: 512, entries: 1, ..Unpacked::default() }));
    assert_eq!(fs::read(scratch.path().join("root/shown")).unwrap(), inner[..512]);
}

#[test]
fn what_cannot_be_unpacked_is_refused_by_name() {
    assert!(refusal(&handmade(&[(EntryType::new(b'M'), "rest", "")])).contains("from another volume"));
    assert!(refusal(&handmade(&[(EntryType::new(b'Q'), "odd", "")])).contains("`odd` is of the tar type `Q`"));
    assert!(refusal(b"<html>Access denied</html>").contains("starts with \"<html>Access"));
    assert!(refusal(&handmade(&[(EntryType::GNULongName, "x", &"x".repeat(5 << 20))])).contains("metadata exceeds"));
    let empty_header = &handmade(&[(EntryType::XGlobalHeader, "global", "")])[..512];
    assert!(refusal(&empty_header.repeat(1 << 18)).contains("megabytes of names"));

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
        let stamp = writers::Stamp { mode: 0o644, modified: UNIX_EPOCH };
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
