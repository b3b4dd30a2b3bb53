//! Fails a stream in which a second answer begins inside the first, as when a gateway retries.
//!
//! A new id alone proves nothing: some servers give each chunk its own id, and some change it on
//! the last chunk. A chunk with output and a new id is a restart only if an earlier chunk repeated
//! the first id, or if its text begins like the first chunk's.

use crate::protocol::ReadError;

/// What has been seen of the chunks' ids. They are kept as JSON.
#[derive(Default)]
pub enum AnswerId {
    #[default]
    NotBegun,
    /// No later chunk has repeated the first chunk's id. `opening` is the first chunk's text.
    Unconfirmed { id: String, opening: String },
    /// The server keeps this id from chunk to chunk.
    Kept(String),
}

impl AnswerId {
    pub fn get(&self) -> Option<&str> {
        match self {
            Self::NotBegun => None,
            Self::Unconfirmed { id, .. } | Self::Kept(id) => Some(id),
        }
    }

    /// Notes that another chunk has had the same id.
    fn confirm(&mut self) {
        if let Self::Unconfirmed { id, .. } = self {
            *self = Self::Kept(std::mem::take(id));
        }
    }

    /// Takes the id of a chunk with a choice. `output` is its text, if it has output of any kind.
    pub fn observe(&mut self, chunk_id: &str, output: Option<&str>) -> Result<(), ReadError> {
        let is_another = self.get() != Some(chunk_id) && !["null", "\"\""].contains(&chunk_id);
        match (&*self, output) {
            (Self::NotBegun, _) => {
                *self = Self::Unconfirmed {
                    id: chunk_id.to_owned(),
                    opening: output.unwrap_or_default().to_owned(),
                };
            }
            (Self::Kept(_), Some(_)) if is_another => return Err(ReadError::Unreadable),
            (Self::Unconfirmed { id, opening }, Some(text)) if is_another => {
                if begin_alike(opening, text) {
                    return Err(ReadError::Unreadable);
                }
                *self = Self::Unconfirmed {
                    id: id.clone(),
                    opening: String::new(),
                };
            }
            _ if self.get() == Some(chunk_id) => self.confirm(),
            _ => {}
        }
        Ok(())
    }
}

fn begin_alike(a: &str, b: &str) -> bool {
    let has_words = |text: &str| text.contains(char::is_alphabetic);
    has_words(a) && has_words(b) && (a.starts_with(b) || b.starts_with(a))
}
