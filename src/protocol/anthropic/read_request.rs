//! Reads a Messages request into the neutral conversation, for translation.

use std::borrow::Cow;

use serde_json::Value;

use super::plain_blocks;
use crate::{
    json::Raw,
    protocol::{
        Reasoning, Untranslatable,
        content::{
            CACHE_MARK, RawBlock, blocks, cache_mark, joined_text, parts, strings, text,
            unknown_as_text,
        },
        conversation::{
            MOST_TOOLS, Options, Output, Part, PastCall, Tool, ToolChoice, ToolResult, Turn,
        },
        fields::Fields,
        history::History,
        untranslatable::{MALFORMED, TOO_MANY_TOOLS},
    },
};

pub fn read<'a>(
    request: &mut Fields<'a>,
    history: &mut History<'a>,
) -> Result<Options<'a>, Untranslatable> {
    if request.take("mcp_servers").items().next().is_some()
        || !request.take("container").is_absent()
    {
        return Err(Untranslatable("tools that run at the provider"));
    }
    let [choice, chosen, is_serial] =
        request
            .take("tool_choice")
            .pick(["type", "name", "disable_parallel_tool_use"]);
    let [format, effort] = request.take("output_config").pick(["format", "effort"]);
    let schemas = [format, request.take("output_format")].map(|format| format.member("schema"));
    let schema = schemas.into_iter().find(|schema| !schema.is_absent());
    let mut options = Options {
        tool_choice: match &*choice.word() {
            "" => None,
            "any" => Some(ToolChoice::Required),
            "none" => Some(ToolChoice::Never),
            "tool" => Some(ToolChoice::Named(chosen.get().ok_or(MALFORMED)?)),
            _ => Some(ToolChoice::Auto),
        },
        one_call_at_a_time: is_serial.is_true(),
        max_tokens: request.take("max_tokens").get(),
        temperature: request.take("temperature").get(),
        top_p: request.take("top_p").get(),
        stop: strings(request.take("stop_sequences")),
        user: request.take("metadata").member("user_id").get(),
        reasoning: Reasoning::read(
            &effort.tree()?,
            &Value::Null,
            &request.take("thinking").tree()?,
        ),
        output: schema.map(Raw::tree).transpose()?.map(Output::guaranteed),
        cache_mark: request.take(CACHE_MARK).get(),
        ..Options::default()
    };
    read_tools(request.take("tools"), &mut options)?;
    history.push_system(parts(request.take("system"), read_part)?)?;
    read_messages(request.take("messages"), history)?;
    Ok(options)
}

/// Reads the history. If it has a compaction summary, all before the latest one is dropped, as
/// Anthropic does, and the summary becomes a user message.
fn read_messages<'a>(messages: Raw<'a>, history: &mut History<'a>) -> Result<(), Untranslatable> {
    let mut rest = messages
        .each(["role", "content"])
        .map(|(_, members)| members);
    if let Some((message, block, summary)) = latest_summary(messages) {
        history.push_user(Vec::from_iter(read_part(&summary)?))?;
        let [role, content] = rest.nth(message).ok_or(MALFORMED)?;
        if content.items().nth(block + 1).is_some() {
            read_message(role, content, block + 1, history)?;
        }
    }
    rest.try_for_each(|[role, content]| read_message(role, content, 0, history))
}

/// The last compaction summary, with the index of its message and its index within that message.
fn latest_summary(messages: Raw<'_>) -> Option<(usize, usize, RawBlock<'_>)> {
    memchr::memmem::find(messages.bytes(), b"\"compaction\"")?;
    let is_one = |block: &RawBlock| {
        block.kind.word() == "compaction" && block.whole.member("content").is_string()
    };
    let all = messages
        .each(["content"])
        .enumerate()
        .flat_map(|(message, (_, [content]))| {
            blocks(content)
                .enumerate()
                .map(move |(index, block)| (message, index, block))
        });
    all.filter(|(_, _, block)| is_one(block)).last()
}

fn read_message<'a>(
    role: Raw,
    content: Raw<'a>,
    blocks_to_skip: usize,
    history: &mut History<'a>,
) -> Result<(), Untranslatable> {
    let mut results = Vec::new();
    let mut calls = Vec::new();
    let mut reasoning = Cow::from("");
    let mut mark_on_a_call = None;
    let mut skipped = 0..blocks_to_skip;
    let mut content = parts(content, |block| {
        match &*block.kind.word() {
            _ if skipped.next().is_some() => {}
            "tool_result" => {
                let [id, content, failed] =
                    block.whole.pick(["tool_use_id", "content", "is_error"]);
                let mut parts = parts(content, read_part)?;
                parts.extend(block.cache_mark.map(Part::CacheMark));
                results.push(ToolResult {
                    id: text(id)?,
                    parts,
                    failed: failed.is_true(),
                });
            }
            "tool_use" => {
                let [id, name, input] = block.whole.pick(["id", "name", "input"]);
                mark_on_a_call = block.cache_mark.or(mark_on_a_call);
                calls.push(PastCall {
                    id: text(id)?,
                    name: text(name)?,
                    input: PastCall::input_of(input),
                });
            }
            "thinking" | "redacted_thinking" => reasoning
                .to_mut()
                .push_str(&block.whole.member("thinking").word()),
            // A summary that failed, and so stands for nothing.
            "compaction"
                if block
                    .whole
                    .pick(["content", "encrypted_content"])
                    .iter()
                    .all(|one| one.is_absent()) => {}
            _ => return read_part(block),
        }
        Ok(None)
    })?;
    content.extend(mark_on_a_call.map(Part::CacheMark));
    match &*role.word() {
        "user" if calls.is_empty() => history.push(Turn::User {
            results,
            parts: content,
        }),
        "assistant" if results.is_empty() => history.push(Turn::Assistant {
            reasoning,
            parts: content,
            calls,
        }),
        "system" => history.push_system(content),
        _ => Err(MALFORMED),
    }
}

fn read_part<'a>(block: &RawBlock<'a>) -> Result<Option<Part<'a>>, Untranslatable> {
    let kind = block.kind.word();
    if kind == "text" {
        return Ok(Some(Part::Text(text(block.text)?)));
    }
    let [source, title, context] = block.whole.pick(["source", "title", "context"]);
    let [form, media_type, data, url, content] =
        source.pick(["type", "media_type", "data", "url", "content"]);
    let data_url = || -> Result<_, Untranslatable> {
        Ok(format!("data:{};base64,{}", text(media_type)?, text(data)?).into())
    };
    let titled = |body| {
        let sections = [title.text(), context.text(), Some(body)];
        Part::Text(
            Vec::from_iter(sections.into_iter().flatten())
                .join("\n\n")
                .into(),
        )
    };
    Ok(Some(match (&*kind, &*form.word()) {
        ("image", "base64") => Part::Image(data_url()?),
        ("image", "url") => Part::Image(text(url)?),
        ("document", "base64") => Part::Pdf(data_url()?),
        ("document", "text") => titled(text(data)?),
        ("document", "content") => titled(joined_text(parts(content, read_part)?, "\n\n")?.into()),
        _ => {
            let plain = plain_blocks::as_text(&block.whole.tree()?);
            let other = Untranslatable("an uploaded file or another kind of block");
            plain
                .map(|text| Part::Text(text.into()))
                .or_else(|| unknown_as_text(block.whole))
                .ok_or(other)?
        }
    }))
}

fn read_tools<'a>(tools: Raw<'a>, options: &mut Options<'a>) -> Result<(), Untranslatable> {
    let names = [
        "type",
        "name",
        "description",
        "input_schema",
        "strict",
        CACHE_MARK,
    ];
    for (n, (_, [kind, name, description, schema, strict, mark])) in tools.each(names).enumerate() {
        if n == MOST_TOOLS {
            return Err(TOO_MANY_TOOLS);
        } else if plain_blocks::is_hosted(&kind.word()) {
            options.hosted_tools.push(name.get().ok_or(MALFORMED)?);
        } else if schema.is_absent() {
            return Err(Untranslatable(
                "a tool with no schema; the model's `drop_tools` can leave it out",
            ));
        } else {
            options.tools.push(Tool {
                name: text(name)?,
                description: description.text(),
                schema: schema.json().into(),
                strict: strict.is_true(),
                cache_mark: cache_mark(mark),
            });
        }
    }
    Ok(())
}
