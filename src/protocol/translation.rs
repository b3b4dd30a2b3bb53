//! Translates a request from one protocol to another, by way of the neutral conversation.
//!
//! Turns keep their order, and how a turn is written never depends on a later one. Each request of
//! a conversation therefore begins with the request before it, and the provider's prompt cache
//! holds.

use super::{Protocol, Recipient, Untranslatable, fields::Fields, history::History, plain::Form};
use crate::json::Object;

#[derive(Clone)]
pub struct Translation {
    pub body: Object,
    /// The tuning fields and hosted tools that were left behind.
    pub left_out: Vec<String>,
}

pub fn translate(
    body: &Object,
    from: Protocol,
    to: Protocol,
    recipient: Recipient,
) -> Result<Translation, Untranslatable> {
    let mut fields = Fields::of(body);
    for key in ["model", "stream", "stream_options"] {
        fields.take(key);
    }
    let size = body
        .raw(from.dialect().fields().history)
        .map_or(0, |history| history.len());
    // The other protocol may wrap each message in more text.
    let writer = to.dialect().request_writer(recipient, size + size / 2);
    let mut history = History::new(writer, recipient);
    let mut options = from.dialect().read_request(&mut fields, &mut history)?;
    if options.must_use_a_hosted_tool() {
        return Err(Untranslatable("a tool that runs at the provider"));
    }
    let hosted_tools = std::mem::take(&mut options.hosted_tools);
    if recipient.form == Form::Plain && from == to && !hosted_tools.is_empty() {
        return Err(Untranslatable("a tool that runs at the provider"));
    }
    let body = history.finish(options)?;
    if body.raw(to.dialect().fields().history).is_none() {
        return Err(Untranslatable("only blank messages"));
    }
    Ok(Translation {
        body,
        left_out: fields
            .left()
            .map(String::from)
            .chain(hosted_tools)
            .collect(),
    })
}

#[cfg(test)]
mod tests;
