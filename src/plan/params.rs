//! The values of a job's parameters in one run.

use std::fmt::Debug;

use indexmap::IndexMap;

use super::request::Request;
use crate::{
    base::{Environment, Identifier, Invalid},
    lang::expr::{Scope, to_value},
    spec::job::{Job, Param, ParamValue, Variables},
};

#[derive(Debug, Default)]
pub struct Params {
    pub values: IndexMap<Identifier, ParamValue>,
    /// The names of those that tell this run from the others of its matrix.
    varied: Vec<String>,
}

impl Params {
    /// Gives each parameter its value: from a flag, else its environment variable, else its default.
    pub(super) fn bind(job: &Job, request: &Request, environment: &Environment) -> Result<Self, Invalid> {
        let given: IndexMap<&str, &str> =
            request.params.iter().chain(&request.cell).map(|(name, text)| (name.as_str(), text.as_str())).collect();
        if let Some(name) = given.keys().find(|name| !job.params.contains_key(**name)) {
            let error = Invalid::new(format!("the job has no parameter named `{name}`"));
            return Err(error.suggest(name, job.params.keys().map(|name| &**name)));
        }
        let mut values = IndexMap::new();
        for (name, param) in &job.params {
            values.insert(name.clone(), value_of(name, param, given.get(&**name).copied(), environment)?);
        }
        Ok(Self { values, varied: request.cell.iter().map(|(name, _)| name.clone()).collect() })
    }

    pub(super) fn publish(&self, scope: &mut Scope) {
        let typed: IndexMap<_, _> = self.values.iter().map(|(name, value)| (name, &value.typed)).collect();
        scope.set("params", to_value(typed));
        for (name, value) in &self.values {
            scope.spell(format!("params.{name}"), value.text.clone());
        }
    }

    pub fn texts(&self) -> IndexMap<String, String> {
        self.values.iter().map(|(name, value)| (name.to_string(), value.text.clone())).collect()
    }

    /// `name=value,name=value`, for a run of a matrix.
    pub fn matrix_cell(&self) -> Option<String> {
        let pairs: Vec<String> =
            self.varied.iter().map(|name| format!("{name}={}", self.values[name.as_str()].text)).collect();
        (!pairs.is_empty()).then(|| pairs.join(","))
    }
}

fn value_of(name: &str, param: &Param, flag: Option<&str>, environment: &Environment) -> Result<ParamValue, Invalid> {
    let read = |origin: String, text: &str| param.read(text).map_err(|why| Invalid::new(format!("{origin}: {why}")));
    if let Some(text) = flag {
        return read(format!("-p {name}"), text);
    }
    if let Some(variable) = &param.env
        && let Some(text) = environment.get(variable)
    {
        return read(format!("{variable} (parameter {name})"), &text);
    }
    if let Some(text) = &param.default {
        return read(format!("the default of {name}"), text);
    }
    let or_variable = param.env.as_ref().map(|variable| format!(", or set {variable}")).unwrap_or_default();
    let error = param.span.error(format!("the parameter `{name}` has no value"));
    Err(error.help(format!("give -p {name}=VALUE{or_variable}")))
}

pub fn variables(all: &Variables, scope: &Scope) -> Result<IndexMap<String, String>, Invalid> {
    let filled = all.iter().map(|(name, value)| Ok(scope.optional_text(value)?.map(|text| (name.to_string(), text))));
    filled.filter_map(Result::transpose).collect()
}
