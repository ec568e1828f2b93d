//! GitHub's syntax for `$JOBRUN_ENV` and `$JOBRUN_OUTPUT`.

/// Reads `name=value`, and `name<<END`, lines, `END`. The first of `=` and `<<` decides.
pub fn parse(text: &str) -> Result<Vec<(String, String)>, String> {
    let mut pairs = Vec::new();
    let mut lines = text.split('\n').enumerate();
    while let Some((index, line)) = lines.next() {
        // A line's content is not repeated: it may be a part of a secret that masking cannot know.
        let wrong = |what: &str| format!("line {} {what}", index + 1);
        let (name, value) = match (line.split_once('='), line.split_once("<<")) {
            _ if line.is_empty() => continue,
            (Some((name, value)), _) if !name.contains("<<") => (name, value.to_owned()),
            (_, Some((name, end))) if !end.is_empty() => {
                let mut value = Vec::new();
                loop {
                    match lines.next() {
                        Some((_, line)) if line == end => break (name, value.join("\n")),
                        Some((_, line)) => value.push(line),
                        None => return Err(wrong("opens a value with `<<`, and its delimiter never comes")),
                    }
                }
            }
            _ => return Err(wrong("is neither NAME=VALUE nor NAME<<DELIMITER")),
        };
        if name.is_empty() {
            return Err(wrong("has no name"));
        }
        pairs.push((name.to_owned(), value));
    }
    Ok(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_are_read_without_any_quoting() {
        let pairs = parse("a=1<<2\n\nb<<E=F\nx\n\ny=z\nE=F\nc= 'q' \r\nd=").unwrap();
        let pairs: Vec<_> = pairs.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        assert_eq!(pairs, [("a", "1<<2"), ("b", "x\n\ny=z"), ("c", " 'q' \r"), ("d", "")]);
    }

    #[test]
    fn a_bad_line_is_named() {
        assert!(parse("a=1\noops").unwrap_err().starts_with("line 2 is neither"));
        assert!(parse("a<<E\nx\n").unwrap_err().contains("never comes"));
        assert!(parse("=x").unwrap_err().contains("no name"));
    }
}
