//! Reads and changes the JSON of a request. Like the engine, it ignores the letter case of field names.

use serde_json::{Map, Value};

fn key_in(object: &Map<String, Value>, name: &str) -> Option<String> {
    object.keys().rfind(|key| key.eq_ignore_ascii_case(name)).cloned()
}

/// Null if there is none.
pub fn field<'a>(value: &'a Value, name: &str) -> &'a Value {
    value.as_object().and_then(|object| object.get(&key_in(object, name)?)).unwrap_or(&Value::Null)
}

pub fn text<'a>(value: &'a Value, name: &str) -> &'a str {
    field(value, name).as_str().unwrap_or_default()
}

pub fn list<'a>(value: &'a Value, name: &str) -> &'a [Value] {
    field(value, name).as_array().map_or(&[], Vec::as_slice)
}

pub fn texts<'a>(value: &'a Value, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    list(value, name).iter().filter_map(Value::as_str)
}

/// Adds the field as null if there is none. What is not an object becomes one.
pub fn field_mut<'a>(value: &'a mut Value, name: &str) -> &'a mut Value {
    if !value.is_object() {
        *value = Map::new().into();
    }
    let key = value.as_object().and_then(|object| key_in(object, name)).unwrap_or(name.into());
    &mut value[key]
}

/// The value of an environment variable in `Env`.
pub fn variable<'a>(config: &'a Value, name: &str) -> Option<&'a str> {
    texts(config, "Env").filter_map(|entry| entry.strip_prefix(name)?.strip_prefix('=')).last()
}

pub fn set_variable(config: &mut Value, name: &str, value: &str) {
    let others = texts(config, "Env").filter(|entry| entry.split('=').next() != Some(name));
    let entries = Value::from_iter(others.map(String::from).chain([format!("{name}={value}")]));
    *field_mut(config, "Env") = entries;
}

/// `jobrun.wrap` and its like are spelled exactly, since labels are not fields.
pub fn set_label(config: &mut Value, name: &str, value: String) {
    let labels = field_mut(config, "Labels");
    if labels.is_null() || labels.is_object() {
        labels[name] = value.into();
    }
}
