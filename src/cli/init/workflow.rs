//! The `${{ }}` in a line from a workflow. Each becomes a shell variable, and then a parameter or a secret of the job.

use std::sync::LazyLock;

use indexmap::{IndexMap, IndexSet};
use regex::{Captures, Regex};

static EXPRESSION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\$\{\{\s*(.*?)\s*\}\}").unwrap());
static PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[A-Za-z_][A-Za-z0-9_-]*(\.[A-Za-z_][A-Za-z0-9_-]*)+").unwrap());

#[derive(Default)]
pub struct WorkflowValues {
    /// By the expression that each stands for.
    pub params: IndexMap<String, Param>,
    pub secrets: IndexSet<String>,
}

#[derive(Clone)]
pub struct Param {
    pub name: String,
    pub variable: String,
}

impl WorkflowValues {
    /// Gives the line with a variable in place of each expression.
    pub fn take_from(line: &str) -> (String, Self) {
        let mut values = Self::default();
        let line = EXPRESSION.replace_all(line, |found: &Captures| format!("${{{}}}", values.variable_for(&found[1])));
        (line.into_owned(), values)
    }

    fn variable_for(&mut self, expression: &str) -> String {
        let path = PATH.find(expression).map_or("value", |path| path.as_str()).replace('-', "_");
        if expression == "github.workspace" {
            return "PWD".into();
        }
        if let Some(name) = path.strip_prefix("secrets.").or((path == "github.token").then_some("GITHUB_TOKEN")) {
            let name = name.replace('.', "_");
            self.secrets.insert(name.clone());
            return name;
        }
        if let Some(known) = self.params.get(expression) {
            return known.variable.clone();
        }
        let mut param = Param {
            name: path.rsplit('.').next().unwrap_or_default().to_lowercase(),
            variable: path.trim_start_matches("env.").replace('.', "_").to_uppercase(),
        };
        if self.params.values().any(|other| other.name == param.name || other.variable == param.variable) {
            let number = self.params.len() + 1;
            param =
                Param { name: format!("{}_{number}", param.name), variable: format!("{}_{number}", param.variable) };
        }
        self.params.insert(expression.to_owned(), param.clone());
        param.variable
    }

    pub fn is_param(&self, variable: &str) -> bool {
        self.params.values().any(|param| param.variable == variable)
    }

    /// Makes the job's expressions read the parameters, which `-p` can set too.
    pub fn use_params(&self, mut job: String) -> String {
        for Param { name, variable } in self.params.values() {
            for ending in [" | default(none) }}", " }}"] {
                job = job.replace(&format!("host_env.{variable}{ending}"), &format!("params.{name} }}}}"));
            }
        }
        job
    }
}
