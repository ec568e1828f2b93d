//! The names that expressions can see at one moment, and evaluation against them.

use std::collections::BTreeMap;

use minijinja::value::{Value, ValueKind};

use super::{
    engine::{EvaluationError, Expression},
    template::{Condition, Data, Dynamic, Part, Resolved, Template, Truth, Words},
    values::is_within,
};
use crate::base::{FromText, Invalid, raw, show_size};

const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_ITEMS: usize = 100_000;

/// No variable, path or argument can hold a NUL.
fn without_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// A name may be *pending*: not known yet. Text that needs one is given as written and any other
/// value as absent, which is how a job is checked and shown before it runs.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    values: BTreeMap<&'static str, Value>,
    pending: Vec<String>,
    /// Text for expressions that are just one name: `params.with_gpu` may be spelled `ON`.
    spellings: BTreeMap<String, String>,
    needs_utf8: bool,
}

impl Scope {
    /// Makes `name` known, with all that is inside it.
    pub fn set(&mut self, name: &'static str, value: Value) {
        self.pending.retain(|pending| !is_within(pending, name));
        self.values.insert(name, value);
    }

    /// The same names, for keys whose values go to an engine or a server. Those take only UTF-8.
    pub fn for_utf8(&self) -> Self {
        Self { needs_utf8: true, ..self.clone() }
    }

    pub fn value_of(&self, name: &str) -> Value {
        self.values.get(name).cloned().unwrap_or_default()
    }

    pub fn postpone(&mut self, name: impl Into<String>) {
        self.pending.push(name.into());
    }

    pub fn spell(&mut self, name: String, text: String) {
        self.spellings.insert(name, text);
    }

    pub fn is_pending(&self, expression: &Expression) -> bool {
        expression.names.iter().any(|name| self.pending.iter().any(|pending| is_within(name, pending)))
    }

    pub fn waits_for(&self, template: &Template) -> bool {
        template.expressions().any(|expression| self.is_pending(expression))
    }

    fn evaluate(&self, expression: &Expression) -> Result<Value, Invalid> {
        self.evaluate_as(expression, false)
    }

    fn evaluate_as(&self, expression: &Expression, is_condition: bool) -> Result<Value, Invalid> {
        let context = Value::from_pairs(self.values.clone());
        expression.evaluate(&context, is_condition).map_err(|why| self.explain(expression, why))
    }

    /// Blames a missing flag where that is the likely cause.
    fn explain(&self, expression: &Expression, cause: EvaluationError) -> Invalid {
        let source = &expression.source;
        let lacks = |root: &str| {
            self.values.get(root).is_none_or(|value| value.is_none() || value.is_undefined()) && expression.uses(root)
        };
        let needs = [
            ("pr", "--pr"),
            ("sha", "--sha or --pr"),
            ("changed", "--pr, --changed or --changed-since"),
            ("repo", "--repo"),
        ];
        if let Some((_, flag)) = needs.iter().find(|(root, _)| lacks(root)) {
            return expression.span.error(format!("this job needs {flag}, because it uses `{source}`"));
        }
        let is_missing = |name: &&String| {
            let context = Some(Value::from_pairs(self.values.clone()));
            let found = name.split('.').fold(context, |inside, part| inside?.get_attr(part).ok());
            found.is_some_and(|found| found.is_undefined())
        };
        let why = match (expression.names.iter().find(is_missing), cause) {
            (Some(name), _) => format!("`{name}` has no value"),
            (None, cause @ (EvaluationError::NoValue | EvaluationError::PartHasNoValue)) => cause.to_string(),
            (None, cause) => return expression.span.error(format!("cannot evaluate `{source}`: {cause}")),
        };
        let error = expression.span.error(format!("cannot evaluate `{source}`: {why}"));
        error.help("`| default('')` supplies one; an `if` needs its `else`")
    }

    fn scalar(&self, expression: &Expression, value: &Value) -> Result<String, Invalid> {
        let text = match value.kind() {
            ValueKind::Bool => self.spellings.get(&expression.source).cloned().unwrap_or(value.is_true().to_string()),
            ValueKind::String | ValueKind::Number => value.to_string(),
            ValueKind::None | ValueKind::Undefined => return Err(self.explain(expression, EvaluationError::NoValue)),
            _ => {
                let error = expression.span.error(format!("`{}` is a list or map, not text", expression.source));
                return Err(error.help("add `| join(' ')` or `| tojson`"));
            }
        };
        if text.len() > MAX_TEXT_BYTES {
            let limit = show_size(MAX_TEXT_BYTES as u64);
            return Err(expression.span.error(format!("this gives more text than the limit of {limit}")));
        }
        if self.needs_utf8 && !raw::is_utf8(&text) {
            let error = expression.span.error(format!("`{}` is not UTF-8, which this key needs", expression.source));
            return Err(error.help("`env` passes on any bytes"));
        }
        Ok(without_nul(&text))
    }

    /// The template as text, or nothing if it is one expression that gives none.
    pub fn optional_text(&self, template: &Template) -> Result<Option<String>, Invalid> {
        match template.whole().filter(|whole| !self.is_pending(whole)) {
            Some(whole) => {
                let value = self.evaluate(whole)?;
                (!value.is_none()).then(|| self.scalar(whole, &value)).transpose()
            }
            None => self.text(template).map(Some),
        }
    }

    pub fn text(&self, template: &Template) -> Result<String, Invalid> {
        let parts = if template.whole().is_some() { &template.parts[..1] } else { &template.parts };
        let render = |part: &Part| match part {
            Part::Text(text) => Ok(without_nul(text)),
            Part::Expression(pending) if self.is_pending(pending) => Ok(format!("${{{{ {} }}}}", pending.source)),
            Part::Expression(expression) => self.scalar(expression, &self.evaluate(expression)?),
        };
        parts.iter().map(render).collect()
    }

    /// Like [`Self::optional_text`], for a caller that must tell a pending text from a known one.
    pub fn resolve(&self, template: &Template) -> Result<Option<Resolved>, Invalid> {
        Ok(self.optional_text(template)?.map(|text| self.resolved(template, text)))
    }

    /// The same for an optional key. Empty text counts as none.
    pub fn resolve_key(&self, template: &Option<Template>) -> Result<Option<Resolved>, Invalid> {
        let Some(template) = template else { return Ok(None) };
        Ok(self.resolve(template)?.filter(|text| !text.is_empty()))
    }

    fn resolved(&self, template: &Template, text: String) -> Resolved {
        if self.waits_for(template) { Resolved::Pending(text) } else { Resolved::Known(text) }
    }

    /// The value of an optional key. Empty text counts as none.
    pub fn get<T: FromText>(&self, dynamic: &Option<Dynamic<T>>) -> Result<Option<T>, Invalid> {
        let Some(Dynamic { template, .. }) = dynamic.as_ref().filter(|value| !self.waits_for(&value.template)) else {
            return Ok(None);
        };
        let text = self.optional_text(template)?.filter(|text| !text.is_empty());
        text.map(|text| T::from_text(&text).map_err(|why| template.span.error(why))).transpose()
    }

    /// Like [`Self::get`] for plain text, which can also be given as written.
    pub fn get_text(&self, template: &Option<Template>) -> Result<Option<String>, Invalid> {
        Ok(self.resolve_key(template)?.map(|text| text.to_string()))
    }

    /// Fills in each template. One that is a whole list gives all its items, and none gives nothing.
    pub fn values(&self, templates: &[Template]) -> Result<Vec<Value>, Invalid> {
        let mut all = Vec::new();
        for template in templates {
            let Some(whole) = template.whole().filter(|whole| !self.is_pending(whole)) else {
                all.push(self.text(template)?.into());
                continue;
            };
            let value = self.evaluate(whole)?;
            match (value.kind(), value.try_iter()) {
                (ValueKind::None, _) => {}
                (ValueKind::Seq | ValueKind::Iterable, Ok(items)) => all.extend(items.take(MAX_ITEMS + 1)),
                (ValueKind::Map, _) => all.push(value),
                _ => all.push(self.scalar(whole, &value)?.into()),
            }
            if all.len() > MAX_ITEMS {
                return Err(whole.span.error(format!("this gives more than the limit of {MAX_ITEMS} items")));
            }
        }
        Ok(all)
    }

    /// Like [`Self::values`], where an item may also be written as a list or a map.
    pub fn items(&self, list: &[Data]) -> Result<Vec<Value>, Invalid> {
        let mut all = Vec::new();
        for data in list {
            match data {
                Data::Text(template) => all.extend(self.values(std::slice::from_ref(template))?),
                _ => all.push(self.data(data)?),
            }
        }
        Ok(all)
    }

    fn data(&self, data: &Data) -> Result<Value, Invalid> {
        match data {
            Data::Text(template) => match template.whole().filter(|whole| !self.is_pending(whole)) {
                Some(whole) => self.evaluate(whole),
                None => self.text(template).map(Value::from),
            },
            Data::List(items) => items.iter().map(|item| self.data(item)).collect(),
            Data::Map(map) => {
                let pairs = map.iter().map(|(key, item)| Ok((key.as_str(), self.data(item)?)));
                pairs.collect::<Result<Vec<_>, Invalid>>().map(Value::from_pairs)
            }
        }
    }

    /// Like [`Self::values`], where every item must be text.
    pub fn texts(&self, templates: &[Template]) -> Result<Vec<String>, Invalid> {
        let mut all = Vec::new();
        for template in templates {
            let whole = template.whole().filter(|whole| !self.is_pending(whole));
            for value in self.values(std::slice::from_ref(template))? {
                all.push(whole.map_or_else(|| Ok(value.to_string()), |whole| self.scalar(whole, &value))?);
            }
        }
        Ok(all)
    }

    /// Like [`Self::texts`], where an expression that gives an empty word gives none.
    pub fn words(&self, words: &Words) -> Result<Vec<Resolved>, Invalid> {
        let mut all = Vec::new();
        for word in &words.0 {
            let texts = self.texts(std::slice::from_ref(word))?;
            let kept = texts.into_iter().filter(|text| !text.is_empty() || word.whole().is_none());
            all.extend(kept.map(|text| self.resolved(word, text)));
        }
        Ok(all)
    }

    /// An absent condition is true.
    pub fn holds(&self, condition: Option<&Condition>) -> Result<Truth, Invalid> {
        let Some(Condition(expression)) = condition else { return Ok(Truth::True) };
        if self.is_pending(expression) {
            return Ok(Truth::Pending);
        }
        Ok(if self.evaluate_as(expression, true)?.is_true() { Truth::True } else { Truth::False })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::lang::{
        expr::{template::Resolved, values::to_value},
        yaml::{self, FromNode},
    };

    fn scope() -> Scope {
        let mut scope = Scope::default();
        scope.set("params", to_value(json!({"gpu": true, "n": 3, "odd": "a 'b' ${{ 1 }}", "flags": "-e 'A=1 2'"})));
        scope.set("pr", Value::from(()));
        scope.spell("params.gpu".into(), "ON".into());
        scope.postpone("host");
        scope
    }

    fn read<T: FromNode>(text: &str) -> Result<T, Invalid> {
        yaml::sample(&json!(text).to_string())?.decode()
    }

    fn text(template: &str) -> Result<Option<String>, String> {
        read(template).and_then(|template| scope().optional_text(&template)).map_err(|error| error.to_string())
    }

    #[test]
    fn values_become_text() {
        for (template, expected) in [
            ("${#a[@]} {{.Id}} {% x %}", "${#a[@]} {{.Id}} {% x %}"),
            ("-j${{ params.n + 1 }}", "-j4"),
            ("${{ params.gpu }} ${{ not params.gpu }}", "ON false"),
            ("${{ {'a': {'b': '}}'}}.a.b }}", "}}"),
            ("${{ params.odd }}", "a 'b' ${{ 1 }}"),
            (r"${{ 'x [PR] 12.' | capture('\[PR\]\s*(\d+)\b') }}", "12"),
            (r"${{ 'x' | capture('(\d+)') }}", ""),
            ("${{ pr.number if pr else 'local' }}", "local"),
            (r#"${{ ('[{"chips": 4}]' | fromjson)[0].chips * 2 }}"#, "8"),
            ("${{ params.n }}/${{ host.cpus }}", "3/${{ host.cpus }}"),
        ] {
            assert_eq!(text(template), Ok(Some(expected.into())), "{template}");
        }
        assert_eq!(text("${{ none }}"), Ok(None));
    }

    #[test]
    fn outside_text_cannot_pass_for_a_pending_expression() {
        let resolve = |text| scope().resolve(&read(text).unwrap()).unwrap().unwrap();
        assert_eq!(resolve("${{ params.odd }}"), Resolved::Known("a 'b' ${{ 1 }}".into()));
        assert_eq!(resolve("-j${{ host.cpus }}"), Resolved::Pending("-j${{ host.cpus }}".into()));
    }

    #[test]
    fn mistakes_are_named() {
        for (template, expected) in [
            ("${{ pr.number }}", "needs --pr"),
            ("${{ pr.body | capture('x') }}", "needs --pr"),
            ("${{ pr.title == 'x' }}", "needs --pr"),
            ("${{ 'x' in pr.labels }}", "needs --pr"),
            ("a${{ none }}", "no value"),
            ("${{ params.other | split }}", "`params.other` has no value"),
            ("${{ 'a' if false }}", "no value"),
            ("${{ [1] }}", "list or map"),
            ("${{ '[1,' | fromjson }}", "it is not JSON: EOF while parsing a value at line 1"),
            ("${{ phases.test.status == 'failure' }}", "no phase has the status 'failure'"),
            ("${{ 1 && 2 }}", "write `and`"),
            ("${{ 1 ", "no closing"),
            ("${{ 'x' * 2000000 }}", "limit of 1 MiB"),
        ] {
            let error = text(template).unwrap_err();
            assert!(error.contains(expected), "{template}: {error}");
        }
    }

    #[test]
    fn words_are_split_before_they_are_filled_in() {
        let words =
            read("--label t=${{ params.odd }} \\ ${{ params.flags | shell_split }} ${{ none }} 'x y' 7").unwrap();
        let words: Vec<String> = scope().words(&words).unwrap().iter().map(Resolved::to_string).collect();
        assert_eq!(words, ["--label", "t=a 'b' ${{ 1 }}", "-e", "A=1 2", "x y", "7"]);
    }
}
