//! Reads a text event by comparing it with the one before.
//!
//! Within a stream such events are the same bytes around a different string, so nearly all need no parser.

use super::json;

#[derive(Default)]
pub struct ChunkTemplate {
    before: Vec<u8>,
    after: Vec<u8>,
}

impl ChunkTemplate {
    /// Learns from an event that carries nothing but `string`, which must be a slice of it.
    pub fn learn(&mut self, event: &[u8], string: &str) {
        let start = string.as_ptr().addr().wrapping_sub(event.as_ptr().addr());
        if let Some((before, rest)) = event.split_at_checked(start) {
            before.clone_into(&mut self.before);
            rest.get(string.len()..)
                .unwrap_or_default()
                .clone_into(&mut self.after);
        }
    }

    pub fn text_of(&self, event: &[u8]) -> Option<String> {
        if self.before.is_empty() {
            return None;
        }
        let string = event
            .strip_prefix(&self.before[..])?
            .strip_suffix(&self.after[..])?;
        json::one_string(string).filter(|text| !text.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_string_may_differ() {
        let mut template = ChunkTemplate::default();
        let event = r#"{"text":"a","end":null}"#;
        assert_eq!(template.text_of(br#""a""#), None);
        template.learn(event.as_bytes(), &event[8..11]);
        assert_eq!(
            template.text_of(br#"{"text":"b\n","end":null}"#).as_deref(),
            Some("b\n")
        );
        assert_eq!(template.text_of(br#"{"text":"b","end":"stop"}"#), None);
        assert_eq!(
            template.text_of(br#"{"text":"b","call":"x","end":null}"#),
            None
        );
    }
}
