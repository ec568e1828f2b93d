//! The rules of `docs/architecture.md` that can be read from the source.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

/// A layer may import only from those before it.
const LAYERS: [&str; 20] = [
    "base", "model", "lang", "shell", "store", "cards", "spec", "forge", "engine", "cluster", "plan", "source",
    "report", "run", "machine", "runner", "job", "wrap", "watch", "cli",
];

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The path and the text of each Rust file in a layer.
fn files_of(layer: &str) -> Vec<(PathBuf, String)> {
    let paths = walkdir::WalkDir::new(src().join(layer)).into_iter().map(|entry| entry.unwrap().into_path());
    let rust = paths.filter(|path| path.extension().is_some_and(|ending| ending == "rs"));
    rust.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The layers that follow `crate::`, alone or in braces.
fn imported_layers(code: &str) -> BTreeSet<&str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+|::|\S").unwrap());
    let mut layers = BTreeSet::new();
    for rest in code.split("crate::").skip(1) {
        let mut depth = 0;
        let mut previous = "{";
        for word in TOKEN.find_iter(rest).map(|found| found.as_str()) {
            match word {
                "{" => depth += 1,
                "}" => depth -= 1,
                name if depth <= 1 && previous != "::" => _ = layers.insert(name),
                _ => {}
            }
            if depth == 0 {
                break;
            }
            previous = word;
        }
    }
    layers.retain(|name| LAYERS.contains(name));
    layers
}

/// The files of these layers that have a match for `pattern` outside their tests.
fn files_with(pattern: &str, layers: &[&str]) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    let mut found = Vec::new();
    for (path, code) in layers.iter().flat_map(|layer| files_of(layer)) {
        let path = path.strip_prefix(src()).unwrap().display().to_string();
        if !path.contains("tests") && pattern.is_match(code.split("mod tests {").next().unwrap()) {
            found.push(path);
        }
    }
    found
}

/// The first list shows that the pattern finds what it should.
fn only_in(directory: &str, pattern: &str) {
    let (inside, outside): (Vec<_>, Vec<_>) =
        files_with(pattern, &LAYERS).into_iter().partition(|path| path.starts_with(directory));
    assert!(!inside.is_empty() && outside.is_empty(), "{pattern} is in {inside:?} and in {outside:?}");
}

#[test]
fn only_the_command_line_reads_the_environment_and_handles_signals() {
    only_in("cli/", r"\benv::(vars?|args|current_dir|home_dir|temp_dir)");
    only_in("cli/", "SignalKind");
}

#[test]
fn jobs_and_the_command_line_do_not_know_the_engines_api() {
    assert_eq!(files_with("bollard", &["job", "watch", "plan", "cards", "cli"]), [""; 0]);
    assert_ne!(files_with("bollard", &["engine"]), [""; 0]);
}

#[test]
fn a_plan_does_no_input_or_output() {
    let input_or_output = r"\bfs::|\bCommand::|\basync |\.(exists|is_dir|is_file|canonicalize|metadata)\(";
    assert_eq!(files_with(input_or_output, &["plan"]), [""; 0]);
    assert_ne!(files_with(input_or_output, &["store"]), [""; 0]);
}

/// A secret that is cut can no longer be masked. Reports and commands get results that are masked already.
#[test]
fn text_is_cut_only_after_it_is_masked() {
    let others = Vec::from_iter(LAYERS.into_iter().filter(|layer| !["report", "cli"].contains(layer)));
    assert_eq!(files_with(r"text::(\{[^}]*)?\bbrief", &others), ["base/mask/mod.rs"]);
}

#[test]
fn nested_imports_are_found() {
    let code = "use crate::{base::{cli, x}, plan::run::Y, store}; crate::spec::run::f(); report::g();";
    assert_eq!(Vec::from_iter(imported_layers(code)), ["base", "plan", "spec", "store"]);
}

#[test]
fn src_has_only_the_layers_and_the_two_entry_points() {
    let found: BTreeSet<String> =
        fs::read_dir(src()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(found, LAYERS.iter().chain(&["lib.rs", "main.rs"]).map(|name| name.to_string()).collect());
}

#[test]
fn a_layer_imports_only_from_lower_layers() {
    for (index, layer) in LAYERS.iter().enumerate() {
        for (path, code) in files_of(layer) {
            for imported in imported_layers(&code) {
                assert!(LAYERS[..=index].contains(&imported), "{} imports from {imported}/", path.display());
            }
        }
    }
}

type Module = Vec<String>;

fn flatten(tree: &syn::UseTree, mut path: Module, paths: &mut Vec<Module>) {
    match tree {
        syn::UseTree::Group(group) => group.items.iter().for_each(|tree| flatten(tree, path.clone(), paths)),
        syn::UseTree::Path(step) => {
            match step.ident.to_string() {
                word if word == "crate" => path.clear(),
                word if word == "super" => _ = path.pop(),
                word => path.push(word),
            }
            flatten(&step.tree, path, paths);
        }
        syn::UseTree::Name(last) => paths.push([path, vec![last.ident.to_string()]].concat()),
        _ => paths.push(path),
    }
}

/// Each import of a file that is not for tests, as two modules. A `pub use` only passes a name on.
fn imports() -> BTreeSet<[Module; 2]> {
    let (mut modules, mut uses, mut passed_on) = (BTreeSet::new(), Vec::new(), BTreeMap::new());
    for (path, code) in LAYERS.iter().flat_map(|layer| files_of(layer)) {
        let name = path.strip_prefix(src()).unwrap().with_extension("").display().to_string();
        let module = Vec::from_iter(name.trim_end_matches("/mod").split('/').map(String::from));
        let is_for_tests = ["tests", "fake", "fuzz", "simulat"].iter().any(|word| name.contains(word));
        for item in syn::parse_file(&code).unwrap().items {
            let syn::Item::Use(syn::ItemUse { vis, tree, .. }) = item else { continue };
            let mut paths = Vec::new();
            flatten(&tree, module.clone(), &mut paths);
            for path in paths {
                match vis {
                    syn::Visibility::Inherited => uses.extend((!is_for_tests).then(|| [module.clone(), path])),
                    _ => _ = passed_on.insert([&module[..], &path[path.len() - 1..]].concat(), path),
                }
            }
        }
        modules.insert(module);
    }
    for [_, path] in &mut uses {
        while let Some(origin) = passed_on.get(path) {
            *path = origin.clone();
        }
        while !modules.contains(path) && path.pop().is_some() {}
    }
    uses.into_iter().filter(|[from, to]| from != to).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut edges = Vec::from_iter(imports().into_iter().map(|edge| edge.map(|module| module.join("/"))));
    assert!(edges.contains(&["job/attempt".into(), "runner/contract".into()]));
    // A file that imports nothing is in no circle, nor is one that nothing imports.
    loop {
        let (importers, imported): (BTreeSet<_>, BTreeSet<_>) =
            edges.iter().cloned().map(|[from, to]| (from, to)).unzip();
        if edges.extract_if(.., |[from, to]| !importers.contains(to) || !imported.contains(from)).count() == 0 {
            break;
        }
    }
    assert!(edges.is_empty(), "{edges:#?}");
}
