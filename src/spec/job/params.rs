//! Parameters: how they are declared, and how a given text becomes a value.

use serde::Serialize;

use crate::{
    base::{BOOL_SPELLINGS, FromText, Identifier, Invalid, Span, keyword, parse_bool},
    lang::yaml::{FromNode, Located, Node},
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ParamType {
    #[default]
    String,
    Int,
    Bool,
}

impl FromText for ParamType {
    fn from_text(text: &str) -> Result<Self, String> {
        keyword(text, &[("string", Self::String), ("int", Self::Int), ("bool", Self::Bool)])
    }
}

#[derive(Debug, Serialize)]
pub struct Param {
    #[serde(rename = "type")]
    pub kind: ParamType,
    pub choices: Vec<String>,
    pub default: Option<String>,
    pub env: Option<Identifier>,
    pub help: Option<String>,
    #[serde(skip)]
    pub span: Span,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ParamValue {
    /// What expressions see.
    pub typed: serde_json::Value,
    /// What scripts see.
    pub text: String,
}

impl FromNode for Param {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields = node.fields(&["type", "choices", "default", "env", "help"])?;
        let default: Option<Located<String>> = fields.optional("default")?;
        let param = Self {
            kind: fields.or_default("type")?,
            choices: fields.or_default("choices")?,
            default: default.as_ref().map(|default| default.value.clone()),
            env: fields.optional("env")?,
            help: fields.optional("help")?,
            span: node.span.clone(),
        };
        if param.kind == ParamType::Bool {
            fields.refuse(&["choices"], "type: bool")?;
        }
        if let Some(Located { value, span }) = default {
            if value.contains("${{") {
                return Err(span
                    .error("a default cannot hold an expression")
                    .help("leave it empty and use `or` later"));
            }
            param.read(&value).map_err(|why| span.error(why))?;
        }
        Ok(param)
    }
}

impl Param {
    pub fn read(&self, given: &str) -> Result<ParamValue, String> {
        // An empty default makes a parameter optional, whatever its type and choices.
        if given.is_empty() && self.default.as_deref() == Some("") {
            let typed = if self.kind == ParamType::String { "".into() } else { serde_json::Value::Null };
            return Ok(ParamValue { typed, text: String::new() });
        }
        let choices: Vec<(&str, &str)> = self.choices.iter().map(|choice| (&**choice, &**choice)).collect();
        let text = if choices.is_empty() { given } else { keyword(given, &choices)? };
        Ok(match self.kind {
            ParamType::String => ParamValue { typed: text.into(), text: text.into() },
            ParamType::Int => {
                let number: i64 = text.trim().parse().map_err(|_| format!("`{text}` is not a whole number"))?;
                ParamValue { typed: number.into(), text: text.trim().into() }
            }
            ParamType::Bool => {
                let value = parse_bool(text)?;
                ParamValue { typed: value.into(), text: self.spell(value) }
            }
        })
    }

    /// Spells a truth value the way that the default is spelled.
    fn spell(&self, value: bool) -> String {
        let model = self.default.as_deref().unwrap_or_default().trim();
        let is_model = |word: &str| word.eq_ignore_ascii_case(model);
        let (yes, no) =
            BOOL_SPELLINGS.into_iter().find(|(yes, no)| is_model(yes) || is_model(no)).unwrap_or(BOOL_SPELLINGS[0]);
        let word = if value { yes } else { no };
        match model.chars().filter(char::is_ascii_uppercase).count() {
            0 => word.to_owned(),
            1 => word[..1].to_uppercase() + &word[1..],
            _ => word.to_uppercase(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lang::yaml;

    fn text(declaration: &str, given: &str) -> Result<String, String> {
        let param: Param = yaml::sample(declaration).unwrap().decode().unwrap();
        param.read(given).map(|value| value.text)
    }

    #[test]
    fn a_bool_is_spelled_like_its_default() {
        for (default, given, spelled) in
            [("OFF", "yes", "ON"), ("0", "True", "1"), ("True", "0", "False"), ("no", "ON", "yes")]
        {
            assert_eq!(text(&format!("{{type: bool, default: {default}}}"), given), Ok(spelled.into()));
        }
    }

    #[test]
    fn choices_match_in_any_case_and_keep_their_text() {
        assert_eq!(text("choices: [3.10, Gpu]", "GPU"), Ok("Gpu".into()));
        assert_eq!(text("choices: [3.10, Gpu]", "3.1"), Err("`3.1` is not one of: 3.10, Gpu".into()));
        assert_eq!(text("{choices: [a], default: ''}", ""), Ok(String::new()));
    }
}
