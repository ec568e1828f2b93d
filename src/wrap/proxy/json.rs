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

/// Calls `change` for each entry of a list, and removes those for which it gives false. It adds no list.
pub fn retain(value: &mut Value, name: &str, change: impl FnMut(&mut Value) -> bool) {
    if !list(value, name).is_empty() {
        field_mut(value, name).as_array_mut().expect("it is a list").retain_mut(change);
    }
}

pub fn push(value: &mut Value, name: &str, entry: impl Into<Value>) {
    let entries = Value::from_iter(list(value, name).iter().cloned().chain([entry.into()]));
    *field_mut(value, name) = entries;
}

/// Each bind mount or volume of a `HostConfig`, as its source and its target.
pub fn mounts(host: &Value) -> impl Iterator<Item = (&str, &str)> {
    let binds = texts(host, "Binds").filter_map(|bind| {
        let (source, rest) = bind.split_once(':')?;
        Some((source, rest.split(':').next()?))
    });
    binds.chain(list(host, "Mounts").iter().map(|mount| (text(mount, "Source"), text(mount, "Target"))))
}

/// Gives the mounts of a `HostConfig` other sources, where `replace` has one.
pub fn replace_sources(host: &mut Value, replace: impl Fn(&str) -> Option<String>) {
    retain(host, "Binds", |bind| {
        let parts = bind.as_str().and_then(|bind| bind.split_once(':'));
        if let Some(new) = parts.and_then(|(source, rest)| Some(format!("{}:{rest}", replace(source)?))) {
            *bind = new.into();
        }
        true
    });
    retain(host, "Mounts", |mount| {
        if let Some(source) = replace(text(mount, "Source")) {
            *field_mut(mount, "Source") = source.into();
        }
        true
    });
}
