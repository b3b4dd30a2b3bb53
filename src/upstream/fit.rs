//! Builds the body for one attempt, always from the client's original request.
//!
//! In order: it is shortened if a fix says so; it is translated if the model speaks another protocol
//! or needs the plain form; it gets the model's id, a request for usage, and cache marks or a cache
//! key; a continuation is appended; and the model's settings and the other fixes are applied.

use std::num::NonZeroU64;

use super::{
    fix::{Fix, Standing, cap_output, drop_empty_tools},
    translations::{Audience, Translations},
};
use crate::{
    config::{Model, PromptCache},
    fingerprint::Fingerprint,
    json::{Object, TooLarge},
    outcome::{Cause, Failure},
    protocol::{
        Continuation, Endpoint, Prefill, Protocol, Recipient, Request, Untranslatable,
        editing::SealKeeper,
        plain::Form,
        shorten::{Omitted, blind, shorten},
        tokens, translate,
    },
};

/// Leaves a continuation room to repeat the last words and finish its sentence.
const LEAST_OUTPUT_LEFT: u64 = 64;
/// How many of the fields that translation leaves out are named in the log.
const MOST_NAMED: usize = 16;

pub struct Fitted {
    pub body: Object,
    /// Each change in words, for the log.
    pub changes: Vec<String>,
    /// The body is no longer the client's own, so an objection to it may be our doing.
    pub altered: bool,
    pub omitted: Omitted,
}

impl Fitted {
    /// An estimate, made without a tokenizer.
    pub fn prompt_tokens(&self) -> u64 {
        self.body
            .fields()
            .map(|(_, json)| tokens::of_json(json))
            .sum()
    }

    /// Whether `model` is held to the answer's format as firmly as `request` asks.
    pub fn keeps_the_format(&self, request: &Request, model: &Model) -> bool {
        let is_relayed = model.protocol == request.protocol && self.changes.is_empty();
        is_relayed || {
            let asked = request.dialect().output_schema(&request.body);
            let sent = model.protocol.dialect().output_schema(&self.body);
            Option::zip(sent, asked).is_some_and(|(sent, asked)| sent.upholds(&asked))
        }
    }
}

/// All that one attempt adds to the client's request.
#[derive(Clone, Copy, Default)]
pub struct Tailoring<'a> {
    pub standing: Standing,
    pub continuation: Option<&'a Continuation>,
    pub fixes: &'a [Fix],
    /// The cap on output that the catalogue gives, if it is to be believed for this call.
    pub listed_cap: Option<NonZeroU64>,
    /// Names the conversation, if the model's provider routes its prompt cache by a key.
    pub cache_key: Option<Fingerprint>,
    pub issued: Option<&'a dyn SealKeeper>,
    pub translations: Option<&'a Translations>,
}

pub fn fit(request: &Request, model: &Model, tailoring: Tailoring) -> Result<Fitted, Failure> {
    let settings = &model.settings;
    let dialect = model.protocol.dialect();
    let form = Fix::form(tailoring.fixes);
    let mut body = request.body.clone();
    let mut changes = drop_tools(&mut body, request, &settings.drop_tools).map_err(unfit)?;
    let omitted = omit(&mut body, request, model, tailoring.fixes, &mut changes)?;
    if form > Form::AsGiven {
        changes.push(Fix::Simplify(form).to_string());
        mend_characters(&mut body);
    }

    let is_translated = model.protocol != request.protocol || form > Form::AsGiven;
    if is_translated || !model.quirks.expects_billing_line {
        request
            .dialect()
            .remove_vendor_stamps(&mut body)
            .map_err(unfit)?;
    }
    if is_translated {
        body = translated(&body, request, model, tailoring, omitted, &mut changes)?;
    } else {
        dialect.remove_own_marks(&mut body).map_err(unfit)?;
    }
    if let Some(issued) = tailoring.issued.filter(|_| form == Form::AsGiven) {
        if is_translated {
            dialect.restore_reasoning(&mut body, issued);
        } else if dialect.remove_foreign_seals(&mut body, issued) {
            changes.push(Fix::StripSealedReasoning.to_string());
        }
    }
    body.set("model", &model.id);
    if request.stream && form < Form::Bare {
        dialect.ask_for_usage(&mut body);
    }
    if form > Form::AsGiven {
        body.remove("include");
    }
    let streams_calls = model.quirks.needs_tool_stream
        && request.stream
        && request.offers_tools()
        && body.raw("tool_stream").is_none();
    if streams_calls {
        body.set("tool_stream", &true);
    }
    let asks_for_caching =
        form < Form::Bare && ask_for_caching(&mut body, request, model, tailoring);
    if let Some(continuation) = tailoring.continuation {
        dialect.append_continuation(&mut body, continuation, model.quirks.prefill);
        let spent = tokens::of_text(&continuation.said);
        cap_output(&mut body, dialect, |asked| {
            asked.saturating_sub(spent).max(LEAST_OUTPUT_LEFT)
        });
    }

    let mut altered = is_translated
        || streams_calls
        || asks_for_caching
        || tailoring.continuation.is_some()
        || !settings.set_fields.is_empty();
    for field in &settings.drop_fields {
        altered |= body.remove(field).is_some();
    }
    for (field, value) in &settings.set_fields {
        body.set(field, value);
    }
    let has_named_its_cap = tailoring
        .fixes
        .iter()
        .any(|fix| matches!(fix, Fix::CapOutput(_)));
    let stated = settings
        .max_output_tokens
        .or(tailoring.listed_cap.filter(|_| !has_named_its_cap))
        .map(|cap| Fix::CapOutput(cap.get()));
    let mut fixes: Vec<_> = stated.iter().chain(tailoring.fixes).collect();
    fixes.sort();
    for fix in fixes {
        match fix.apply(&mut body, dialect) {
            Ok(true) => changes.push(fix.to_string()),
            Ok(false) => {}
            // The model may take this request without the fix, so it is still asked.
            Err(TooLarge) => changes.push(format!("too large for a fix ({fix})")),
        }
    }
    Ok(Fitted {
        altered: altered || !changes.is_empty(),
        body,
        changes,
        omitted,
    })
}

/// Leaves out the parts of the conversation that the fixes give up. Fails if the prompt cannot fit.
fn omit(
    body: &mut Object,
    request: &Request,
    model: &Model,
    fixes: &[Fix],
    changes: &mut Vec<String>,
) -> Result<Omitted, Failure> {
    let counted =
        |count: usize, what: &str| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    let window = model.context_window().map(NonZeroU64::get);
    let mut omitted = Omitted::default();
    if let Some(room) = Fix::room(fixes) {
        let shortened = shorten(body, request.dialect(), request.prompt_tokens(), room);
        omitted = shortened
            .ok_or_else(|| Failure::with_detail(Cause::Overflow, Failure::TOO_LONG_EVEN_SO))?;
        let images =
            (omitted.images > 0).then(|| format!(" and {}", counted(omitted.images, "old image")));
        // A model that has refused far less than its listed window has a smaller one.
        let size = window.filter(|window| room >= window / 2).unwrap_or(room);
        let results = counted(omitted.results, "old tool result");
        changes.push(format!(
            "left out {results}{} to fit {}k",
            images.unwrap_or_default(),
            size / 1000
        ));
    } else if model
        .settings
        .context_window
        .is_some_and(|window| request.is_well_over(window.get()))
    {
        return Err(Failure::with_detail(
            Cause::Overflow,
            "over its context_window",
        ));
    }
    if fixes.contains(&Fix::Blind) {
        let images = blind(body, request.dialect()).map_err(unfit)?;
        omitted.images += images;
        changes.push(format!(
            "left out {}, since it cannot see",
            counted(images, "image")
        ));
    }
    Ok(omitted)
}

/// Replaces the halves of characters that a client has cut, which strict parsers refuse.
fn mend_characters(body: &mut Object) {
    let mend = |(key, raw): (&str, &bytes::Bytes)| {
        Some((key.to_owned(), crate::json::mend_surrogates(raw)?))
    };
    for (key, raw) in Vec::from_iter(body.fields().filter_map(mend)) {
        body.set_raw(&key, raw.into());
    }
}

fn translated(
    body: &Object,
    request: &Request,
    model: &Model,
    tailoring: Tailoring,
    omitted: Omitted,
    changes: &mut Vec<String>,
) -> Result<Object, Failure> {
    if request.endpoint != Endpoint::Chat {
        return Err(unfit(Untranslatable(
            "the other protocol has no such endpoint",
        )));
    }
    if request.dialect().wants_citations(body) {
        // Translation loses citations. That is accepted only if the client itself chose a model of
        // another protocol, and not for a fallback or a plain form.
        if tailoring.standing == Standing::Fallback || model.protocol == request.protocol {
            return Err(unfit(Untranslatable("citations")));
        }
        changes.push("left out citations".into());
    }
    let form = Fix::form(tailoring.fixes);
    let recipient = Recipient {
        form,
        has_a_thinking_switch: model.quirks.has_a_thinking_switch,
        takes_prefill: model.quirks.prefill != Prefill::Plain(false),
        takes_cache_marks: model.quirks.prompt_cache == PromptCache::Marks && form < Form::Bare,
        streams: request.stream,
    };
    let audience = Audience {
        protocol: model.protocol,
        recipient,
        dropped_tools: model.settings.drop_tools.clone(),
        omitted,
    };
    let mut translation = tailoring
        .translations
        .unwrap_or(&Translations::default())
        .get_or_make(audience, || {
            translate(body, request.protocol, model.protocol, recipient)
        })
        .map_err(unfit)?;
    let left_out = translation
        .left_out
        .iter()
        .filter_map(|name| Failure::code(name));
    changes.extend(
        left_out
            .take(MOST_NAMED)
            .map(|name| format!("left out {name}")),
    );
    translation.body.set("stream", &request.stream);
    Ok(translation.body)
}

/// Adds cache marks or a cache key to a conversation that has none, and returns whether it did. A
/// one-off question gets neither, since it would pay for a cache that it never reads.
fn ask_for_caching(
    body: &mut Object,
    request: &Request,
    model: &Model,
    tailoring: Tailoring,
) -> bool {
    let dialect = model.protocol.dialect();
    let has_marks = || {
        body.fields().any(|(field, _)| {
            field == "cache_control" || body.mentions(field, "\"cache_control\":")
        })
    };
    // A client that speaks the provider's own protocol knows of marks, and has made its choice.
    let has_chosen = [model.protocol, request.protocol] == [Protocol::Anthropic; 2]
        && Fix::form(tailoring.fixes) == Form::AsGiven;
    match (model.quirks.prompt_cache, tailoring.cache_key) {
        (PromptCache::Marks, _) if !has_chosen && !has_marks() && request.is_a_conversation() => {
            dialect.mark_for_cache(body)
        }
        (PromptCache::Key, Some(key))
            if body.raw("prompt_cache_key").is_none() && request.is_a_conversation() =>
        {
            body.set("prompt_cache_key", &format!("standin-{:016x}", key.0));
        }
        _ => return false,
    }
    true
}

/// Removes the tools that the model's `drop_tools` names, and says which there were.
fn drop_tools(
    body: &mut Object,
    request: &Request,
    names: &[String],
) -> Result<Vec<String>, TooLarge> {
    let mut changes = Vec::new();
    if names.is_empty() {
        return Ok(changes);
    }
    let pointer = request.dialect().tool_pointers().name;
    body.retain_items("tools", |tool| {
        let name = names
            .iter()
            .find(|name| tool.pointer(pointer).is_some_and(|own| own == *name));
        changes.extend(name.map(|name| format!("left out the tool {name}")));
        name.is_none()
    })?;
    if !changes.is_empty() {
        drop_empty_tools(body);
    }
    Ok(changes)
}

/// The failure of a model that cannot be given the request.
fn unfit(reason: impl Into<Untranslatable>) -> Failure {
    Failure::with_detail(Cause::Untranslatable, reason.into().0)
}

#[cfg(test)]
mod tests;
