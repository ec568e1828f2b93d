//! A JSON Schema for job files, for editors. `jobrun check` knows more, such as which names an expression may use.

use serde_json::{Map, Value, json};

/// A key, its schema and its description.
type Key = (&'static str, Value, &'static str);

/// To jobrun every scalar is text, whatever type an editor's YAML gives it.
fn text() -> Value {
    json!({"type": ["string", "number", "boolean", "null"]})
}

fn either(one: Value, other: Value) -> Value {
    json!({"anyOf": [one, other]})
}

/// One item may be written without the brackets.
fn list(item: Value) -> Value {
    either(json!({"type": "array", "items": item}), item)
}

fn texts() -> Value {
    list(text())
}

fn map(value: Value) -> Value {
    json!({"type": ["object", "null"], "additionalProperties": value})
}

/// In any letter case, or an expression.
fn word(words: &[&str]) -> Value {
    let any_case = |word: &&str| word.chars().map(|c| format!("[{c}{}]", c.to_ascii_uppercase())).collect::<String>();
    let pattern = format!(r"^({})$|\$\{{\{{", words.iter().map(any_case).collect::<Vec<_>>().join("|"));
    either(json!({"enum": words}), json!({"type": "string", "pattern": pattern}))
}

fn object(keys: impl IntoIterator<Item = Key>) -> Value {
    let described = keys.into_iter().map(|(name, mut schema, about)| {
        schema["description"] = about.into();
        (name.to_owned(), schema)
    });
    json!({"type": ["object", "null"], "properties": described.collect::<Map<_, _>>(), "additionalProperties": false})
}

fn param() -> Value {
    object([
        ("type", word(&["string", "int", "bool"]), "Default: string"),
        ("choices", texts(), "The values that it may have, in any letter case"),
        ("default", text(), "Without one, the parameter must be given"),
        ("env", text(), "The variable that it is read from, and that phases get"),
        ("help", text(), "What it is for"),
    ])
}

fn skip_rule() -> Value {
    object([
        ("approved_by", texts(), "Skip if one of these users approved the head commit"),
        ("any_commit", text(), "Let an approval of an earlier commit count"),
        ("label", texts(), "Skip if the pull request has one of these labels"),
        ("comment", texts(), "Skip if a comment has one of these as a whole line"),
        ("by", texts(), "Who must have set the label or written the comment"),
        ("only_changed", texts(), "Skip if every changed file matches one of these globs"),
        ("exists", texts(), "Skip if all of these URLs or files are there"),
        ("if", text(), "Skip if this expression holds"),
        ("reason", text(), "What to say when `if` holds"),
    ])
}

fn source() -> Value {
    object([
        ("git", texts(), "A repository, or its mirrors"),
        ("archive", texts(), "A tar to unpack: a URL or a file, or mirrors"),
        ("file", texts(), "Like archive, but saved as `into`"),
        ("path", texts(), "A local directory, which is copied"),
        ("ref", text(), "A branch, tag or commit"),
        ("depth", text(), "How many commits to fetch"),
        ("submodules", text(), "Whether to fetch them"),
        ("lfs", text(), "false if pointers will do in place of the files in Git LFS"),
        ("merge_pr", text(), "The number of a pull request to merge"),
        ("into", text(), "Its place in the workspace"),
        ("timeout", text(), "How long fetching may take"),
        ("wait", text(), "How long to keep asking while it is not there"),
        ("optional", text(), "Whether it may be missing; see sources.NAME.found"),
        ("if", text(), "Fetch it only if this expression holds"),
        ("proxy", text(), "A proxy's URL, or off"),
        ("strip", text(), "How many leading directories to drop"),
        ("sha256", text(), "The file's checksum"),
    ])
}

fn export() -> Value {
    object([
        ("paths", texts(), "Files and directories in the workspace"),
        ("to", text(), "An s3:// URL or a file; if it is empty, nothing is exported"),
        ("pull_requests_may_overwrite", text(), "Let a pull request's run make or replace what branches read"),
    ])
}

fn container() -> Value {
    let build = object([
        ("context", text(), "A directory beside the job file, or in `source`"),
        ("dockerfile", text(), "Relative to the context"),
        ("target", text(), "The stage of the Dockerfile to build; by default the last"),
        ("args", map(text()), "Build arguments"),
        ("source", text(), "The source that has the context"),
        ("replace", map(text()), "Text in the Dockerfile, and what to put in its place"),
    ]);
    object([
        ("image", text(), "The image to run in"),
        ("build", either(build, text()), "Build the image"),
        ("pull", word(&["missing", "always", "never"]), "When to pull; default: missing"),
        ("workdir", text(), "Where the workspace is; default: /workspace"),
        ("user", text(), "`host` for the caller, or as docker's --user"),
        ("options", texts(), "docker run flags"),
    ])
}

fn phase() -> Value {
    let retry = object([("attempts", text(), "How many in all"), ("delay", text(), "The pause between them")]);
    let mut phase = object([
        ("name", text(), "For the log and for phases.NAME"),
        ("run", text(), "The script; expressions go in `env`, not here"),
        ("script", text(), "A file beside the job file, in place of `run`"),
        ("when", word(&["success", "failure", "always"]), "Default: success"),
        ("if", text(), "Run only if this expression holds"),
        ("retry", retry, "Try again after a failure"),
        ("allow_failure", text(), "Let the job go on if this fails"),
        ("fault_on", json!({}), "Exit codes, and {output: PATTERN}s, that are the machine's fault"),
        ("silence", text(), "No output for this long counts as a timeout"),
        ("grace", text(), "From TERM to KILL at a timeout; default: 2s"),
        ("timeout", text(), "For each attempt of each item"),
        ("workdir", text(), "Relative to the workspace"),
        ("env", map(text()), "Variables for this phase"),
        ("secrets", texts(), "Secrets for this phase"),
        ("shell", texts(), "In place of bash -eo pipefail"),
        ("user", text(), "In place of the container's"),
        ("needs_devices", text(), "If any phase says this, only such phases hold the cards"),
        ("each", json!({}), "Run once for each item, which is in $JOBRUN_ITEM"),
        ("per_device", text(), "Items at once on each card"),
        ("item_name", text(), "An item's name in logs, results and history; default: its text"),
        ("item_devices", text(), "How many of the job's cards an item gets for itself"),
        ("estimate", text(), "How long an item takes, until the history knows"),
        ("quarantine", texts(), "Globs for the names of items that run, but cannot fail the job"),
        (
            "run_all",
            text(),
            "true: never leave out an item that has passed; false: nothing later needs the items' files",
        ),
        ("allow_empty", text(), "Let the phase pass if its list has no items"),
        ("max_failures", text(), "Stop the list once this many items have failed"),
        ("order", text(), "In which order items start side by side: any (default) or listed"),
        ("max_parallel", text(), "Items at once; default: 1"),
    ]);
    phase["oneOf"] = json!([{"required": ["run"]}, {"required": ["script"]}]);
    phase
}

fn affected() -> Value {
    let rules = |own: Vec<Key>| {
        let shared = [
            ("match", texts(), "Regular expressions that the path must match"),
            ("except", texts(), "And that it must not"),
            ("if", text(), "Use the rule only if this expression holds"),
        ];
        list(object(shared.into_iter().chain(own)))
    };
    let graph = object([("file", text(), "In the workspace"), ("format", word(&["json", "cann"]), "Default: json")]);
    object([
        ("graph", graph, "Which unit depends on which"),
        ("ignore", texts(), "Paths that affect nothing"),
        ("everything", texts(), "Paths that affect every unit in every suite"),
        ("without_changes", text(), "refuse (default) or everything"),
        (
            "units",
            rules(vec![("unit", texts(), "May use $1"), ("category", text(), "For a cann graph")]),
            "From a path to its unit",
        ),
        (
            "suites",
            rules(vec![("suite", text(), "May use $1"), ("variant", text(), "Default: default")]),
            "From a path to its suite",
        ),
        ("require", rules(vec![("file", text(), "May use $1")]), "Files that must exist beside a changed one"),
    ])
}

pub fn schema() -> Value {
    let devices = object([
        ("kind", text(), "cuda, rocm, corex, ascend, or one from the config"),
        ("count", text(), "A number or all; default: 1"),
        ("min", text(), "A machine with only this many usable cards will do, and gives all that it has"),
        ("wait", text(), "How long to queue; default: 6h"),
        ("require_all", text(), "With count: all, a card that the job cannot have is a fault"),
    ]);
    let cache = object([
        ("path", text(), "The directory in the container"),
        ("shared", text(), "Let all pull requests use the same one; by default each has its own"),
    ]);
    let prelude = either(object([("script", text(), "A file beside the job file")]), text());
    let mut job = object([
        ("description", text(), "For `jobrun list`"),
        ("extends", text(), "A job file to start from"),
        ("repo", text(), "OWNER/NAME on GitHub"),
        ("timeout", text(), "Default: 6h; waiting for cards does not count"),
        ("priority", text(), "In the queue for cards: high, normal (default) or low"),
        ("concurrency", text(), "A newer run in this group cancels the older"),
        ("runs_on", texts(), "Only runners that have all these labels"),
        ("params", map(param()), "Set with -p, or from a variable"),
        ("skip", list(skip_rule()), "The first rule that holds skips the job"),
        ("sources", map(source()), "Fetched at once, and laid out in this order"),
        ("container", either(container(), text()), "Where the phases run"),
        ("devices", devices, "The cards to lease"),
        ("caches", map(either(cache, text())), "Directories that last from run to run"),
        ("env", map(text()), "Variables for all phases"),
        ("secrets", texts(), "Variables taken from jobrun's environment, and masked"),
        ("prelude", prelude, "Runs before every phase, in its shell"),
        ("phases", list(phase()), "Run one after another"),
        ("artifacts", texts(), "Globs of files to collect"),
        ("junit", texts(), "Globs of JUnit reports to count"),
        ("exports", map(export()), "Tarballs to store if the job passes"),
        ("affected", affected(), "Rules that turn changed files into test groups"),
    ]);
    job["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    job["title"] = "A jobrun job".into();
    job["anyOf"] = json!([{"required": ["phases"]}, {"required": ["extends"]}]);
    job
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::job::Job;

    /// Calls `check` on each object of the schema, with a job that has an unknown key in that place.
    fn visit(schema: &Value, wrap: &dyn Fn(Value) -> Value, check: &mut dyn FnMut(&Map<String, Value>, Value)) {
        schema["anyOf"].as_array().into_iter().flatten().for_each(|choice| visit(choice, wrap, check));
        if let Some(keys) = schema["properties"].as_object() {
            check(keys, wrap(json!({"qqqqqqqq": 1})));
            for (key, inner) in keys {
                let phase = |value| {
                    if keys.contains_key("run") { json!({key: value, "run": "x"}) } else { json!({key: value}) }
                };
                visit(inner, &|value| wrap(phase(value)), check);
            }
        } else if schema["additionalProperties"].is_object() {
            visit(&schema["additionalProperties"], &|value| wrap(json!({"name": value})), check);
        }
    }

    #[test]
    fn it_has_just_the_keys_that_the_reader_knows() {
        let mut objects = 0;
        visit(&schema(), &|job| job, &mut |keys, mut job| {
            job.as_object_mut().unwrap().entry("phases").or_insert(json!([{"run": "x"}]));
            let error = Job::sample(&job.to_string()).unwrap_err().to_string();
            let known = error.split_once("expected one of: ").expect(&error).1.trim_end_matches(')').split(", ");
            assert_eq!(known.collect::<std::collections::BTreeSet<_>>(), keys.keys().map(String::as_str).collect());
            objects += 1;
        });
        assert_eq!(objects, 17);
    }
}
