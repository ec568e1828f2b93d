//! Changes single fields of a Protocol Buffers message. All others stay as they are, whether or not jobrun knows them.

/// Each field's key, and its value as it is sent. That of a text or a message is without its length.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Message(Vec<(u64, Vec<u8>)>);

const NUMBER: u64 = 0;
const BYTES: u64 = 2;

fn read_number(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| *byte < 0x80)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

fn write_number(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

impl Message {
    pub fn read(mut bytes: &[u8]) -> Option<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let key = read_number(&mut bytes)?;
            let length = match key & 7 {
                NUMBER => bytes.iter().position(|byte| *byte < 0x80)? + 1,
                1 => 8,
                BYTES => read_number(&mut bytes)?.try_into().ok()?,
                5 => 4,
                _ => return None,
            };
            fields.push((key, bytes.split_off(..length)?.to_vec()));
        }
        Some(Self(fields))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let field = |(key, value): &(u64, Vec<u8>)| {
            let length = if key & 7 == BYTES { write_number(value.len() as u64) } else { Vec::new() };
            [write_number(*key), length, value.clone()].concat()
        };
        self.0.iter().flat_map(field).collect()
    }

    /// The texts or messages in a field.
    pub fn values(&mut self, field: u64) -> impl Iterator<Item = &mut Vec<u8>> {
        self.0.iter_mut().filter(move |(key, _)| *key == field << 3 | BYTES).map(|(_, value)| value)
    }

    /// Empty if there is none.
    pub fn text(&self, field: u64) -> String {
        let last = self.0.iter().rfind(|(key, _)| *key == field << 3 | BYTES);
        last.map(|(_, value)| String::from_utf8_lossy(value).into_owned()).unwrap_or_default()
    }

    /// The value for `name` in a field that is a map of texts.
    pub fn entry(&self, field: u64, name: &str) -> Option<String> {
        self.0.iter().find_map(|found| entry_in(found, field, name))
    }

    pub fn remove_entry(&mut self, field: u64, name: &str) {
        self.0.retain(|found| entry_in(found, field, name).is_none());
    }

    pub fn with_entry(mut self, field: u64, name: &str, value: &str) -> Self {
        self.remove_entry(field, name);
        self.with_message(field, &Self::default().with_text(1, name).with_text(2, value))
    }

    pub fn with_text(mut self, field: u64, text: &str) -> Self {
        self.0.push((field << 3 | BYTES, text.into()));
        self
    }

    /// The receiver merges it with one that the field has already.
    pub fn with_message(mut self, field: u64, message: &Self) -> Self {
        self.0.push((field << 3 | BYTES, message.to_bytes()));
        self
    }

    pub fn with_number(mut self, field: u64, number: u64) -> Self {
        self.0.push((field << 3 | NUMBER, write_number(number)));
        self
    }
}

fn entry_in((key, value): &(u64, Vec<u8>), field: u64, name: &str) -> Option<String> {
    let entry = (*key == field << 3 | BYTES).then(|| Message::read(value))??;
    (entry.text(1) == name).then(|| entry.text(2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_of_every_form_survive_a_change_of_another() {
        let others = [&[0x08, 0x96, 0x01][..], &[0x11; 9], &[0x1d; 5]].concat();
        let long = "x".repeat(300);
        let sent = Message::read(&others).unwrap().with_entry(20, "name", &long).to_bytes();
        let mut message = Message::read(&sent).unwrap();
        assert_eq!(message.entry(20, "name"), Some(long));
        message.remove_entry(20, "name");
        assert_eq!(message.to_bytes(), others);
        assert_eq!(Message::read(&sent[..sent.len() - 1]), None);
    }
}
