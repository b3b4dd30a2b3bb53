//! What a continuation's text stands after, for those who read it before it has been joined.

use std::sync::Arc;

use super::{Method, Seam, Tail, Verdict, structure};

/// The text that the client has, and how the rest was asked for.
#[derive(Clone)]
pub struct Lead {
    pub sent: Arc<str>,
    pub method: Method,
}

impl Lead {
    /// The answer up to the end of `heard`, which is the beginning of the continuation. Read alone,
    /// a continuation that closes a code fence would seem to open one.
    pub fn joined_to(&self, heard: &str) -> String {
        // A provider may ignore the request to resume, and start over.
        let new_text = [self.method, Method::Replay]
            .into_iter()
            .find_map(|method| self.new_text(method, heard));
        let repeats_code =
            || self.method != Method::Replay && structure::ends_inside_code(&self.sent);
        match new_text {
            Some(new_text) => [&*self.sent, &new_text].concat(),
            None if repeats_code() => self.sent.to_string(),
            None => heard.to_owned(),
        }
    }

    fn new_text(&self, method: Method, heard: &str) -> Option<String> {
        let mut seam = Seam::new(Tail::of(&self.sent), method, None);
        match seam.hear(heard).unwrap_or_else(|| seam.end()) {
            Verdict::Proven(_, text) => Some(text),
            Verdict::GoesOn(_) | Verdict::Mismatch => None,
        }
    }
}
