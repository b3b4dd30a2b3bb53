//! Compares a *recap*, a closing message that repeats the whole text, with the deltas before it.
//!
//! The deltas are the answer, as they are to any client. Servers trim or tidy the closing message,
//! so it matters only where it shows that the deltas were incomplete.

use crate::{
    outcome::Cause,
    rescue::{common_prefix, common_suffix},
};

/// The end of the text that the deltas left out, which is mostly nothing.
pub fn missing_end<'a>(said: &str, recap: &'a str) -> Result<&'a str, Cause> {
    let core = said.trim();
    let message = recap.trim();
    if core.contains(message) {
        return Ok("");
    }
    if let Some(rest) = recap.trim_start().strip_prefix(core) {
        let gap = &said[said.trim_end().len()..];
        return Ok(&rest[common_prefix(gap, rest)..]);
    }
    let visible = |text: &str| text.split_whitespace().collect::<String>();
    let core = visible(core);
    let message = visible(message);
    let shared = common_prefix(&core, &message) + common_suffix(&core, &message);
    if shared >= core.len() && message.len() > core.len() {
        // The deltas lack text at the start or in the middle, and the client has had them already.
        Err(Cause::Contradicted)
    } else if shared == 0 {
        // The recap shares nothing with the deltas, so it may be new text. Fail rather than guess.
        Err(Cause::Unreadable)
    } else {
        Ok("")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recap_counts_only_where_it_shows_a_loss() {
        for (said, recap, expected) in [
            ("\nHello world.", "Hello world.", Ok("")),
            ("Hello world.", "", Ok("")),
            ("<think>Hm.</think>Hello.", "Hello.", Ok("")),
            ("One\n\n\ntwo", "One\n\ntwo", Ok("")),
            ("See [1][2] here.", "See [1, 2] here.", Ok("")),
            ("Hello ", "Hello world.", Ok("world.")),
            ("", "Hello.", Ok("Hello.")),
            ("rm -rf /tmp/", "rm -rf /tmp/build", Ok("build")),
            (
                "rm -rf /build",
                "rm -rf /tmp/build",
                Err(Cause::Contradicted),
            ),
            ("world.", "Hello world.", Err(Cause::Contradicted)),
            ("Hi ", "🙂", Err(Cause::Unreadable)),
        ] {
            assert_eq!(
                missing_end(said, recap),
                expected,
                "{said:?} then {recap:?}"
            );
        }
    }
}
