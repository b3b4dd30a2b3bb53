//! Decides when two requests are the same request.
//!
//! A request's key is the SHA-256 of its body in canonical form, with all else that shapes the
//! answer. For matching by meaning, a lone question is also split off, and the rest is hashed as
//! its family. Stored answers are found by these hashes, so what goes into them must never change.

use std::io::{self, BufWriter, Write};

use aws_lc_rs::digest::{Context, SHA256};
use http::HeaderMap;
use serde_json::json;

use crate::{
    config::{CacheMode, hex},
    json::{
        Object, Raw,
        canonical::{self, Order},
    },
    protocol::Protocol,
    relay::Job,
};

/// Longer text would be cut short by the embeddings model, and is no mere question.
const LONGEST_QUESTION_BYTES: usize = 4000;
/// The headers that are part of a request's identity.
const TELLING_HEADERS: [&str; 4] = [
    "authorization",
    "x-api-key",
    "anthropic-beta",
    "anthropic-version",
];

pub struct Identity {
    pub key: String,
    /// Only for a request that may be matched by meaning.
    pub question: Option<Question>,
}

#[derive(Clone)]
pub struct Question {
    pub text: String,
    /// Shared by requests that differ in nothing but this text.
    pub family: String,
}

impl Identity {
    pub fn of(job: &Job, headers: &HeaderMap) -> Option<Self> {
        let body = &job.request.body;
        let setting = setting(job, headers);
        let key = hash(|out| write_request(out, body, &setting))?;
        let question = || {
            let (text, rest) = split_question(body)?;
            let embedder = job.config.settings.cache.embeddings_model.as_ref();
            let embedder = embedder.and_then(|name| job.config.models.get(name));
            let family = hash(|out| {
                out.write_all(b"[")?;
                write_request(out, &rest, &setting)?;
                write!(out, ",{}]", json!(embedder.map(|model| model.fingerprint)))
            });
            Some(Question {
                text,
                family: family?,
            })
        };
        let question = (job.choice.options.cache == CacheMode::Semantic)
            .then(question)
            .flatten();
        Some(Self { key, question })
    }
}

/// All beside the body that shapes the answer, as a JSON object with sorted keys.
fn setting(job: &Job, headers: &HeaderMap) -> String {
    let request = &job.request;
    let model = job.first_choice();
    let header = |name| headers.get(name).map(|value| value.as_bytes());
    // The order of a schema's properties is the order of the answer's.
    let formats = match request.protocol {
        Protocol::Responses => &["text"][..],
        _ => &["response_format", "output_config", "output_format"],
    };
    let schema = |key: &&str| {
        let (_, json) = request.body.fields().find(|(own, _)| own == key)?;
        canonical::compact(Raw::new(json))
    };
    let mut setting = json!({
        "schemas": formats.iter().map(schema).collect::<Vec<_>>(),
        "protocol": request.protocol,
        "model": [model.fingerprint, model.settings.set_fields, model.settings.drop_fields, model.settings.max_output_tokens],
        "headers": TELLING_HEADERS.map(header),
    });
    // Only when set, so that the keys of all other stored answers stay the same.
    if !model.settings.drop_tools.is_empty() {
        setting["tools_dropped"] = json!(model.settings.drop_tools);
    }
    setting.sort_all_objects();
    setting.to_string()
}

/// The setting, with the body as its first member. Stored answers are found by exactly these bytes.
fn write_request(out: &mut impl Write, body: &Object, setting: &str) -> io::Result<()> {
    let fields = body
        .fields()
        .filter(|(key, _)| !["model", "stream", "stream_options"].contains(key));
    out.write_all(br#"{"body":"#)?;
    canonical::write_object(
        out,
        fields.map(|(key, json)| (key, Raw::new(json))).collect(),
        Order::Sorted,
    )?;
    write!(out, ",{}", setting.trim_start_matches('{'))
}

fn hash(write: impl FnOnce(&mut BufWriter<Hasher>) -> io::Result<()>) -> Option<String> {
    let mut out = BufWriter::new(Hasher(Context::new(&SHA256)));
    write(&mut out).ok()?;
    Some(hex(out.into_inner().ok()?.0.finish().as_ref()))
}

struct Hasher(Context);

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The question, and the body without it. An agent's consecutive turns look almost alike, so only a
/// lone question with no tools qualifies.
fn split_question(body: &Object) -> Option<(String, Object)> {
    if ["tools", "functions", "mcp_servers"]
        .iter()
        .any(|key| body.view(key).items().next().is_some())
    {
        return None;
    }
    let messages = body.view("messages");
    let mut others = messages
        .each(["role", "content"])
        .skip_while(|(_, [role, _])| ["system", "developer"].contains(&&*role.word()));
    let (_, [role, content]) = others.next()?;
    if role.word() != "user" || others.next().is_some() {
        return None;
    }
    let text = match content.get::<String>() {
        Some(text) => text,
        None => content
            .each(["text"])
            .map(|(_, [text])| text.get())
            .collect::<Option<Vec<String>>>()?
            .join("\n"),
    };
    if !(1..=LONGEST_QUESTION_BYTES).contains(&text.len()) {
        return None;
    }
    let mut rest = body.clone();
    rest.set_raw("messages", messages.replace(&[(content, "null")]).into());
    Some((text, rest))
}
