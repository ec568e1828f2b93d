//! A first job file: a commented one, or one made from a `docker run` line.

mod line;

use std::sync::LazyLock;

use indexmap::{IndexMap, IndexSet};
use line::{Line, as_template, below_here, is_caller, whole_variable};
use regex::Regex;

use crate::{
    devices::{Kind, Kinds},
    invalid::Invalid,
    options::{self, Flag, RunOptions, Support},
};

pub const COMMENTED: &str = include_str!("commented.yml");

static SECRET: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|(API|ACCESS|PRIVATE)_?KEY)($|_)").unwrap());

/// What the line's flags come to.
#[derive(Default)]
struct Draft {
    /// The folder to copy, and where the workspace is.
    workspace: Option<(String, String)>,
    container: IndexMap<&'static str, String>,
    options: Vec<Flag>,
    entrypoint: Option<String>,
    kind: Option<String>,
    /// How many cards a flag or a variable asked for; `all` unless one says otherwise.
    count: Option<usize>,
    nodes: usize,
    env: IndexMap<String, String>,
    secrets: IndexSet<String>,
    remarks: Vec<String>,
}

/// Text as a YAML value.
fn scalar(text: &str) -> String {
    static PLAIN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^[\w/.$][\w/.:@=+${}|()' -]*$").unwrap());
    let is_plain = PLAIN.is_match(text) && !text.contains(": ") && !text.ends_with([':', ' ']);
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}

impl Draft {
    /// Returns whether the flag is about cards, which `devices` sees to.
    fn take_cards(&mut self, flag: &str, value: &str, kinds: &Kinds) -> bool {
        let (name, listed) = value.split_once('=').unwrap_or((value, ""));
        let count = |list: &str| (!["", "all"].contains(&list) && !list.contains('$')).then(|| list.split(',').count());
        let find = |is_it: &dyn Fn(&Kind) -> bool| kinds.iter().find(|kind| is_it(kind)).map(|kind| kind.name.clone());
        let path = value.split(':').next().unwrap_or_default().trim_end_matches('/');
        let kind = match flag {
            "--gpus" => {
                let ids = value.trim_matches('"').strip_prefix("device=");
                self.count = self.count.or(ids.map_or(value.trim_start_matches("count=").parse().ok(), count));
                Some("cuda".into())
            }
            "--runtime" => find(&|kind| kind.runtime.as_deref() == Some(value)),
            "--device" | "--volume" => {
                let card = find(&|kind| kind.minor_of(path).is_some());
                self.nodes += usize::from(card.is_some());
                card.or(find(&|kind| kind.shared_nodes.iter().any(|node| node == path)))
            }
            "--env" => {
                let kind = find(&|kind| kind.runtime_env.iter().chain(&kind.visible_env).any(|own| **own == *name));
                self.count = kind.as_ref().and(count(listed)).or(self.count);
                kind.map(|kind| self.kind.take().unwrap_or(kind))
            }
            _ => None,
        };
        kind.map(|kind| self.kind = Some(kind)).is_some()
    }

    fn take_variable(&mut self, assignment: &str) -> Result<(), Invalid> {
        let (name, value) = assignment.split_once('=').map_or((assignment, None), |(name, value)| (name, Some(value)));
        let taken_from = value.map_or(Some(name), whole_variable);
        if SECRET.is_match(name) {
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

    fn take(&mut self, flag: &str, value: Option<&str>) -> Result<(), Invalid> {
        let text = value.unwrap_or_default();
        let mount = text
            .split_once(':')
            .and_then(|(from, to)| Some((below_here(from)?, to.split(':').next()?.trim_end_matches('/'))));
        match (flag, mount) {
            ("--volume", Some((from, to))) if self.workspace.is_none() => {
                self.workspace = Some((from, as_template(to)?))
            }
            ("--env", _) => self.take_variable(text)?,
            ("--entrypoint", _) => self.entrypoint = Some(text.to_owned()),
            ("--user", _) => {
                _ = self.container.insert("user", if is_caller(text) { "host".into() } else { as_template(text)? })
            }
            ("--pull", _) => _ = self.container.insert("pull", as_template(text)?),
            _ => match options::support(flag) {
                Support::Needless => {}
                Support::None => self.remarks.push(format!("{flag} is left out: jobrun does not support it")),
                Support::Full => {
                    if value.is_none_or(|value| !value.contains(['$', '~', '`'])) && flag != "--env-file" {
                        let word = value.map_or(flag.to_owned(), |value| format!("{flag}={value}"));
                        RunOptions::default().extend(&[word]).map_err(|refusal| refusal.error)?;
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
        parts.extend(self.workspace.iter().map(|(from, _)| {
            vec![
                "sources: # a copy, so list what the job must bring back under `artifacts`".into(),
                "  code:".into(),
                format!("    path: {}", scalar(from)),
            ]
        }));
        parts.push(self.container_lines(image));
        let count =
            self.count.or(Some(self.nodes).filter(|nodes| *nodes > 0)).map_or("all".into(), |count| count.to_string());
        parts.extend(self.kind.iter().map(|kind| vec![format!("devices: {{kind: {kind}, count: {count}}}")]));
        let env = self.env.iter().map(|(name, value)| format!("  {name}: {}", scalar(value)));
        parts.extend((!self.env.is_empty()).then(|| ["env:".into()].into_iter().chain(env).collect()));
        let secrets = Vec::from_iter(self.secrets.iter().map(String::as_str)).join(", ");
        parts.extend((!secrets.is_empty()).then(|| vec![format!("secrets: [{secrets}]")]));
        let advice =
            "# Split this into a build and a test phase with `needs_devices: true`, and no card waits for the build.";
        let head =
            self.kind.iter().map(|_| advice).chain(["phases:", "  - name: main", "    run: |"]).map(str::to_owned);
        parts.push(head.chain(script.lines().map(|line| format!("      {line}").trim_end().to_owned())).collect());
        parts
            .iter()
            .filter(|lines| !lines.is_empty())
            .map(|lines| lines.join("\n") + "\n")
            .collect::<Vec<_>>()
            .join("\n")
    }
}

/// The job's text, and what its new owner should know.
pub fn from_docker(text: &str, kinds: &Kinds) -> Result<(String, Vec<String>), Invalid> {
    let (line, mut draft) = (Line::read(text)?, Draft::default());
    let mut others = line.flags.clone();
    others.retain(|(flag, value)| !draft.take_cards(flag, value.as_deref().unwrap_or_default(), kinds));
    let drivers =
        draft.kind.iter().flat_map(|kind| kinds.find(kind)).flat_map(|kind| kind.mounts.clone()).collect::<Vec<_>>();
    for (flag, value) in &others {
        let source =
            value.as_deref().and_then(|value| value.split(':').next()).unwrap_or_default().trim_end_matches('/');
        if flag != "--volume" || !drivers.iter().any(|driver| driver == source) {
            draft.take(flag, value.as_deref())?;
        }
    }
    let script = line.script(draft.entrypoint.as_deref()).unwrap_or_else(|| {
        draft.remarks.push("the line has no command, and jobrun does not run the image's own: fill in `run`".into());
        "echo 'fill in this phase' && exit 1".into()
    });
    if draft.entrypoint.is_none() && line.command.first().is_some_and(|word| word.starts_with('-')) {
        draft.remarks.push("jobrun does not run the image's entrypoint: put it before the arguments in `run`".into());
    }
    Ok((draft.text(&as_template(&line.image)?, &script), draft.remarks))
}
