//! Builds the body for one attempt, always from the client's original request.

use serde_json::Value;

use super::fix::{Fix, cap_output, drop_empty_tools};
use crate::{
    config::{Endpoint, Model, Prefill},
    outcome::{Cause, Failure},
    protocol::{Continuation, Request, json::Object, tokens, translate},
};

/// Leaves a continuation room to repeat the last words and finish its sentence.
const LEAST_OUTPUT_LEFT: u64 = 64;

pub struct Fitted {
    pub body: Object,
    /// For the log, since nothing is changed in silence.
    pub changes: Vec<String>,
    /// The body is no longer the client's own, so an objection to it may be our doing.
    pub altered: bool,
}

pub fn fit(
    request: &Request,
    model: &Model,
    continuation: Option<&Continuation>,
    fixes: &[Fix],
) -> Result<Fitted, Failure> {
    let settings = &model.settings;
    // The estimate is rough, so only a prompt that is well over is turned away without asking.
    let well_over = |window: u64| {
        request.size() as u64 > window && request.prompt_tokens() > window + window / 4
    };
    if settings
        .context_window
        .is_some_and(|window| well_over(window.get()))
    {
        return Err(Failure::with_detail(
            Cause::Overflow,
            "over its context_window",
        ));
    }
    let translated = model.protocol != request.protocol;
    let mut own = request.body.clone();
    let mut changes = drop_tools(&mut own, &settings.drop_tools);
    let mut body = match request.endpoint {
        _ if !translated => own,
        Endpoint::Chat => {
            let takes_prefill = settings.prefill != Prefill::Plain(false);
            let (mut body, left_out) =
                translate(&own, request.protocol, model.protocol, takes_prefill)
                    .map_err(|what| Failure::with_detail(Cause::Untranslatable, what.0))?;
            changes.extend(
                left_out
                    .iter()
                    .filter_map(|field| Failure::code(field))
                    .take(16)
                    .map(|f| format!("left out {f}")),
            );
            body.set("stream", &request.stream);
            body
        }
        _ => {
            return Err(Failure::with_detail(
                Cause::Untranslatable,
                "the other protocol has no such endpoint",
            ));
        }
    };
    body.set("model", &model.id);
    let dialect = model.protocol.dialect();
    if request.stream {
        dialect.ask_for_usage(&mut body);
    }
    dialect.remove_own_marks(&mut body);
    if let Some(continuation) = continuation {
        dialect.append_continuation(&mut body, continuation, settings.prefill);
        let spent = tokens::of_text(&continuation.said);
        cap_output(&mut body, |asked| {
            asked.saturating_sub(spent).max(LEAST_OUTPUT_LEFT)
        });
    }

    let mut altered = translated || continuation.is_some() || !settings.set_fields.is_empty();
    for field in &settings.drop_fields {
        altered |= body.remove(field).is_some();
    }
    for (field, value) in &settings.set_fields {
        body.set(field, value);
    }
    let stated = settings
        .max_output_tokens
        .map(|cap| Fix::CapOutput(cap.get()));
    let applied = stated
        .iter()
        .chain(fixes)
        .filter(|fix| fix.apply(&mut body));
    changes.extend(applied.map(Fix::to_string));
    Ok(Fitted {
        altered: altered || !changes.is_empty(),
        body,
        changes,
    })
}

/// Some clients offer a provider's own web search in every request, which would bar all other providers.
fn drop_tools(body: &mut Object, names: &[String]) -> Vec<String> {
    let mut changes = Vec::new();
    for name in names {
        body.edit("tools", |tools| {
            let is_it =
                |tool: &mut Value| tool["name"] == *name || tool["function"]["name"] == *name;
            if tools
                .as_array_mut()
                .is_some_and(|tools| tools.extract_if(.., is_it).count() > 0)
            {
                changes.push(format!("left out the tool {name}"));
            }
        });
    }
    if !changes.is_empty() {
        drop_empty_tools(body);
    }
    changes
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        config::{Protocol, tests::three_models},
        protocol::anthropic::UNSIGNED,
        testing::request,
    };

    fn fitted(
        settings: &str,
        protocol: Protocol,
        body: Value,
        continuation: Option<Continuation>,
    ) -> Value {
        let config = three_models(&format!("[models.m]\nprovider = 'p'\n{settings}"));
        let fitted = fit(
            &request(protocol, body),
            &config.models["m"],
            continuation.as_ref(),
            &[],
        )
        .unwrap();
        fitted.body.to_map().unwrap().into()
    }

    #[test]
    fn settings_are_applied_ahead() {
        let settings =
            "id = 'x'\nmax_output_tokens = 10\ndrop_fields = ['seed']\nset_fields = { top_k = 3 }";
        let body = json!({ "messages": [{}], "max_tokens": 99, "seed": 1, "stream": true });
        assert_eq!(
            fitted(settings, Protocol::OpenAi, body, None),
            json!({
                "messages": [{}], "max_tokens": 10, "stream": true, "model": "x", "top_k": 3,
                "stream_options": { "include_usage": true },
            })
        );
    }

    #[test]
    fn a_server_tool_can_be_waived() {
        let tools = json!([{ "type": "web_search_20250305", "name": "web_search" }, { "name": "run", "input_schema": {} }]);
        let body = json!({ "messages": [{ "role": "user", "content": "Hi" }], "tools": tools });
        let sent = fitted(
            "drop_tools = ['web_search']",
            Protocol::Anthropic,
            body,
            None,
        );
        assert_eq!(
            sent["tools"],
            json!([{ "type": "function", "function": { "name": "run", "parameters": {} } }])
        );
    }

    #[test]
    fn a_prefill_takes_the_providers_form_and_lowers_the_cap() {
        let said = "word ".repeat(80);
        let body = json!({ "messages": [{ "role": "user" }], "max_tokens": 500 });
        let prefilled = |form| {
            fitted(
                form,
                Protocol::OpenAi,
                body.clone(),
                Some(Continuation {
                    said: said.clone(),
                    instruction: None,
                }),
            )
        };
        let deepseek = prefilled("prefill = 'prefix'");
        assert_eq!(
            deepseek["messages"][1],
            json!({ "role": "assistant", "content": said, "prefix": true })
        );
        assert_eq!(deepseek["max_tokens"], 400);
        let vllm = prefilled("prefill = 'continue_final_message'");
        assert_eq!(
            (
                &vllm["continue_final_message"],
                &vllm["add_generation_prompt"]
            ),
            (&json!(true), &json!(false))
        );
    }

    #[test]
    fn thinking_that_we_closed_never_goes_back() {
        let blocks = [
            json!({ "type": "thinking", "signature": UNSIGNED }),
            json!({ "type": "thinking", "signature": "s" }),
        ];
        let body = json!({ "messages": [{ "role": "assistant", "content": blocks }] });
        let sent = fitted("protocol = 'anthropic'", Protocol::Anthropic, body, None);
        assert_eq!(sent["messages"][0]["content"], json!([blocks[1]]));
    }
}
