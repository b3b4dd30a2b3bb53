//! Tells a resumed stream from a new answer that only looks like one.

use bytes::Bytes;

/// The event ids of one answer, up to the last event that the client was given.
#[derive(Clone, Debug, Default)]
pub struct Cursor {
    answer_id: String,
    first: Option<Bytes>,
    latest: Option<Bytes>,
    released: Option<Bytes>,
    has_gaps: bool,
}

impl Cursor {
    pub fn new(answer_id: &str) -> Self {
        Self {
            answer_id: answer_id.to_owned(),
            ..Self::default()
        }
    }

    pub fn saw(&mut self, event_id: Option<&Bytes>) {
        if let (Some(before), Some(now)) = (&self.latest, event_id) {
            self.has_gaps |= step(before, now) != Some(1);
        }
        self.first = self.first.take().or_else(|| event_id.cloned());
        self.latest = event_id.cloned();
    }

    /// `exactly` is false if the client was given only part of what has come so far.
    pub fn released(&mut self, exactly: bool) {
        self.released = self
            .latest
            .clone()
            .filter(|_| exactly && !self.answer_id.is_empty());
    }

    pub fn last_event_id(&self) -> Option<&Bytes> {
        self.released.as_ref()
    }

    /// Whether a stream that begins with this event goes on from the last one released. If so, moves back to that one.
    pub fn resumes_at(&mut self, answer_id: &str, event_id: Option<&Bytes>) -> bool {
        let (Some(last), Some(next)) = (&self.released, event_id) else {
            return false;
        };
        let advances = match step(last, next) {
            Some(step) => step == 1 || step > 1 && self.has_gaps,
            None => next != last && self.first.as_ref() != Some(next),
        };
        self.latest = self.released.clone();
        advances && answer_id == self.answer_id
    }
}

/// How far the number at the end of an id has moved, if the rest is the same.
fn step(from: &[u8], to: &[u8]) -> Option<i64> {
    fn split(id: &[u8]) -> Option<(&str, i64)> {
        let id = std::str::from_utf8(id).ok()?;
        let stem = id.trim_end_matches(|c: char| c.is_ascii_digit());
        Some((stem, id[stem.len()..].parse().ok()?))
    }
    let ((stem, from), (same_stem, to)) = (split(from)?, split(to)?);
    (stem == same_stem).then_some(to - from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resume_has_the_same_answer_and_the_next_id() {
        for (seen, answer, next, resumes) in [
            (["8", "9"], "a", "10", true),
            (["8", "9"], "other", "10", false),
            (["8", "9"], "a", "9", false),
            (["8", "9"], "a", "0", false),
            (["8", "9"], "a", "12", false),
            (["a:10", "a:20"], "a", "a:25", true),
            (["x", "y"], "a", "z", true),
            (["x", "y"], "a", "x", false),
        ] {
            let mut cursor = Cursor::new("a");
            seen.into_iter().for_each(|id| cursor.saw(Some(&id.into())));
            cursor.released(true);
            assert_eq!(
                cursor.resumes_at(answer, Some(&next.into())),
                resumes,
                "{seen:?} then {next}"
            );
        }
    }
}
