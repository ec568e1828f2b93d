//! A first job file: a commented one, or one made from a `docker run` line.

use std::{path::Path, sync::LazyLock};

use indexmap::{IndexMap, IndexSet};
use regex::Regex;

use super::{
    cards::Cards,
    line::{Line, as_template, below_here, is_caller, whole_variable},
    workflow::{Param, WorkflowValues},
};
use crate::{
    base::{Environment, Invalid, http::login_prefix, text::plain},
    cards::Kinds,
    lang::{
        docker_flags::{self, Flag, RunOptions, Support},
        expr::Resolved,
    },
};

pub const COMMENTED: &str = include_str!("commented.yml");

static SECRET: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)(^|_)(TOKEN|SECRET|PASS(WORD|WD)?|(API|ACCESS|PRIVATE)_?KEY)($|_)").unwrap());

/// What the line's flags come to.
#[derive(Default)]
struct Draft {
    /// The directory to copy, and where the workspace is.
    workspace: Option<(String, String)>,
    container: IndexMap<&'static str, String>,
    options: Vec<Flag>,
    entrypoint: Option<String>,
    cards: Cards,
    env: IndexMap<String, String>,
    secrets: IndexSet<String>,
    workflow: WorkflowValues,
    remarks: Vec<String>,
}

/// Text as a YAML value.
fn scalar(text: &str) -> String {
    static PLAIN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^[\w/.$][\w/.:@=+${}|()' -]*$").unwrap());
    let is_plain = PLAIN.is_match(text) && !text.contains(": ") && !text.ends_with([':', ' ']);
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}

impl Draft {
    fn take_variable(&mut self, assignment: &str) -> Result<(), Invalid> {
        let (name, value) = assignment.split_once('=').map_or((assignment, None), |(name, value)| (name, Some(value)));
        let taken_from = value.map_or(Some(name), whole_variable);
        let is_secret_in_workflow = taken_from.is_some_and(|from| self.workflow.secrets.contains(from));
        if SECRET.is_match(name) || is_secret_in_workflow || value.and_then(login_prefix).is_some() {
            self.secrets.insert(name.to_owned());
            self.remarks.extend(
                (taken_from != Some(name)).then(|| format!("{name} is a secret now: set it where jobrun runs")),
            );
        } else {
            let optional = taken_from.map(|from| Ok(format!("${{{{ host_env.{from} | default(none) }}}}")));
            self.env.insert(name.to_owned(), optional.unwrap_or_else(|| as_template(value.unwrap_or_default()))?);
        }
        Ok(())
    }

    fn take(&mut self, flag: &str, value: Option<&str>, environment: &Environment) -> Result<(), Invalid> {
        let text = value.unwrap_or_default();
        match flag {
            "--env" => self.take_variable(text)?,
            "--entrypoint" => self.entrypoint = Some(text.to_owned()),
            "--user" => {
                _ = self.container.insert("user", if is_caller(text) { "host".into() } else { as_template(text)? })
            }
            "--pull" => _ = self.container.insert("pull", as_template(text)?),
            _ => match docker_flags::support(flag) {
                Support::Needless => {}
                Support::None(near) => {
                    let near = near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
                    self.remarks.push(format!("{flag} is left out: jobrun does not support it{near}"));
                }
                Support::Full => {
                    if value.is_none_or(|value| !value.contains(['$', '~', '`'])) && flag != "--env-file" {
                        let word = value.map_or(flag.to_owned(), |value| format!("{flag}={value}"));
                        RunOptions::default()
                            .extend(&[Resolved::Known(word)], environment)
                            .map_err(|refusal| refusal.error)?;
                    }
                    if flag == "--volume" && text.starts_with(char::is_alphanumeric) {
                        self.remarks
                            .push(format!("if {text} is a cache, put it under `caches`, which works on every runner"));
                    }
                    self.options.push((flag.to_owned(), value.map(as_template).transpose()?));
                }
            },
        }
        Ok(())
    }

    fn container_lines(&self, image: &str) -> Vec<String> {
        let mut lines = vec!["container:".into(), format!("  image: {}", scalar(image))];
        let workdir = self.workspace.as_ref().map(|(_, workdir)| workdir);
        lines.extend(workdir.map(|workdir| format!("  workdir: {}", scalar(workdir))));
        lines.extend(self.container.iter().map(|(key, value)| format!("  {key}: {}", scalar(value))));
        let is_needed = |(flag, value): &&Flag| flag != "--workdir" || value.as_ref() != workdir;
        static EXPRESSION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{\{.*?\}\}").unwrap());
        let options = self.options.iter().filter(is_needed).map(|(flag, value)| match value {
            None => flag.clone(),
            Some(value) if EXPRESSION.replace_all(value, "").contains([' ', '\'', '"', '\\', '#']) => {
                format!("{flag}={value:?}")
            }
            Some(value) => format!("{flag}={value}"),
        });
        let options: Vec<String> = options.map(|option| format!("    {option}")).collect();
        lines.extend((!options.is_empty()).then(|| "  options: >-".into()).into_iter().chain(options));
        lines
    }

    fn text(&self, image: &str, script: &str) -> String {
        let mut parts = vec![self.remarks.iter().map(|remark| format!("# {remark}")).collect::<Vec<_>>()];
        let params = self.workflow.params.iter().map(|(expression, Param { name, variable })| {
            format!("  {name}: {{env: {variable}}} # in the workflow: {}", plain(expression))
        });
        parts.extend((params.len() > 0).then(|| ["params:".into()].into_iter().chain(params).collect()));
        parts.extend(self.workspace.iter().map(|(from, _)| {
            vec![
                "sources: # a copy, so list what the job must bring back under `artifacts`".into(),
                "  code:".into(),
                format!("    path: {}", scalar(from)),
            ]
        }));
        parts.push(self.container_lines(image));
        parts.extend(self.cards.line().map(|line| vec![line]));
        let env = self.env.iter().map(|(name, value)| format!("  {name}: {}", scalar(value)));
        parts.extend((!self.env.is_empty()).then(|| ["env:".into()].into_iter().chain(env).collect()));
        let secrets = Vec::from_iter(self.secrets.iter().map(String::as_str)).join(", ");
        parts.extend((!secrets.is_empty()).then(|| vec![format!("secrets: [{secrets}]")]));
        let advice =
            "# Split this into a build and a test phase with `needs_devices: true`, and no card waits for the build.";
        let head = self
            .cards
            .kind
            .iter()
            .map(|_| advice)
            .chain(["phases:", "  - name: main", "    run: |"])
            .map(str::to_owned);
        parts.push(head.chain(script.lines().map(|line| format!("      {line}").trim_end().to_owned())).collect());
        parts
            .iter()
            .filter(|lines| !lines.is_empty())
            .map(|lines| lines.join("\n") + "\n")
            .collect::<Vec<_>>()
            .join("\n")
    }
}

/// The source and the target of `-v` or `--mount`.
fn bind_of((flag, value): &Flag) -> Option<(String, String)> {
    let value = value.as_deref()?;
    let field = |names: &[&str]| {
        value
            .split(',')
            .find_map(|field| field.split_once('=').filter(|(name, _)| names.contains(name)))
            .map(|(_, path)| path)
    };
    let (source, target) = match flag.as_str() {
        "--volume" => value.split(':').next().zip(value.split(':').nth(1))?,
        "--mount" => field(&["source", "src"]).zip(field(&["target", "dst", "destination"]))?,
        _ => return None,
    };
    Some((source.to_owned(), target.trim_end_matches('/').to_owned()))
}

/// The mount of the current directory, or else of one below it that the command starts in.
fn workspace_among(flags: &[Flag]) -> Option<(usize, String, String)> {
    let workdir = flags.iter().rfind(|(flag, _)| flag == "--workdir").and_then(|(_, value)| value.as_deref());
    let local = flags.iter().enumerate().filter_map(|(index, flag)| {
        let (source, target) = bind_of(flag)?;
        Some((index, below_here(&source)?, target))
    });
    let holds_workdir = |target: &str| workdir.is_some_and(|workdir| Path::new(workdir).starts_with(target));
    local
        .filter(|(_, directory, target)| directory == "." || holds_workdir(target))
        .min_by_key(|(_, directory, _)| directory.len())
}

/// The job's text, and what its new owner should know.
pub fn from_docker(text: &str, kinds: &Kinds, environment: &Environment) -> Result<(String, Vec<String>), Invalid> {
    let (text, workflow) = WorkflowValues::take_from(text);
    let line = Line::read(&text)?;
    let mut draft = Draft { workflow, ..Draft::default() };
    let mut others = line.flags.clone();
    draft.cards = Cards::take_from(&mut others, &line.image, kinds);
    draft.remarks.extend(draft.cards.remark.clone());
    if let Some((index, directory, target)) = workspace_among(&others) {
        draft.workspace = Some((directory, as_template(&target)?));
        others.remove(index);
    } else if others.iter().filter_map(bind_of).any(|(_, target)| target == "/workspace") {
        // That is where jobrun's own would be.
        draft.container.insert("workdir", "/jobrun-work".into());
    }
    others.iter().try_for_each(|(flag, value)| draft.take(flag, value.as_deref(), environment))?;
    for name in &line.outer_variables {
        if !draft.env.contains_key(name) && !draft.workflow.is_param(name) {
            draft.take_variable(name)?;
        }
    }
    // One that has only been passed on under another name is not needed.
    let uses = |name: &String| draft.text("", &line.command.join(" ")).contains(name.as_str());
    let used = Vec::from_iter(draft.workflow.secrets.iter().filter(|name| uses(name)).cloned());
    draft.secrets.extend(used);
    let script = line.script(draft.entrypoint.as_deref()).unwrap_or_else(|| {
        draft.remarks.push(
            "the line has no command to test with, and jobrun does not run the image's own: fill in `run`".into(),
        );
        "echo 'fill in this phase' && exit 1".into()
    });
    if draft.entrypoint.is_none() && line.command.first().is_some_and(|word| word.starts_with('-')) {
        draft.remarks.push("jobrun does not run the image's entrypoint: put it before the arguments in `run`".into());
    }
    Ok((draft.workflow.use_params(draft.text(&as_template(&line.image)?, &script)), draft.remarks))
}
