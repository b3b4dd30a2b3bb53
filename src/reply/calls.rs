//! Puts tool calls together from their pieces, and checks that each is complete.
//!
//! A piece should name its call by index. Real servers leave the index out, use one for all calls,
//! or raise it with every piece. So ids, names and the shape of the arguments are used as well.
//! Gemini, for one, gives no index: <https://github.com/open-webui/computer/issues/224>.

use crate::{
    json::{Raw, is_object},
    outcome::Cause,
    protocol::{
        CallPiece, CallStyle, Finish, OfferedTool, Request, ToolCall, is_short_name_of, random_id,
    },
};

const MAX_CALLS: usize = 1024;

#[derive(Default)]
pub struct Calls(Vec<CallPiece>);

pub struct WholeCalls {
    pub calls: Vec<ToolCall>,
    /// No call was dropped, and none needed an id or a new form.
    pub are_as_sent: bool,
}

/// What a piece is to the call that its index or id points at.
enum Relation {
    Continues,
    /// Some gateways open a call with `{}`, and some close it by saying it all again.
    Restates,
    BeginsAnother,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a piece to its call. Returns whether the piece begins a call.
    pub fn push(&mut self, mut piece: CallPiece, request: &Request) -> Result<bool, Cause> {
        let Some(call) = self.call_of(&piece) else {
            return self.begin(piece).map(|()| true);
        };
        match relation(call, &piece.part, request) {
            Relation::Continues => {}
            Relation::Restates => {
                call.arguments.clear();
                call.irregular = true;
            }
            Relation::BeginsAnother => {
                if piece.part.name.is_empty() {
                    piece.part.name.clone_from(&call.name);
                }
                piece.part.irregular = true;
                return self.begin(piece).map(|()| true);
            }
        }
        let new = piece.part;
        call.irregular |= new.irregular;
        if call.id.is_empty() {
            call.id = new.id;
        }
        if call.name != new.name {
            call.name += &new.name;
        }
        call.arguments += &new.arguments;
        call.extra.extend(new.extra);
        Ok(false)
    }

    /// Whether the provider has made this call.
    pub fn contains(&self, call: &ToolCall) -> bool {
        let parsed = |call: &ToolCall| call.arguments.parse::<serde_json::Value>().ok();
        self.0
            .iter()
            .any(|made| made.part.name == call.name && parsed(&made.part) == parsed(call))
    }

    /// Adds a call that was found whole in the text.
    pub fn add_recovered(&mut self, call: ToolCall) -> Result<(), Cause> {
        self.begin(CallPiece {
            index: None,
            part: call,
        })
    }

    /// Drops the call that was being written when the output cap was reached. Servers close its
    /// JSON themselves, so it may look whole.
    pub fn drop_last(&mut self) {
        self.0.pop();
    }

    /// Repairs two mistakes that fallback models make and agents refuse: a tool name without its
    /// namespace, and a whole number written as `30000.0`.
    pub fn repair_common_mistakes(&mut self, request: &Request) {
        for CallPiece { part: call, .. } in &mut self.0 {
            let has_its_own_name = |tool: &&OfferedTool| {
                tool.call_fields
                    .get("name")
                    .is_some_and(|name| *name == *call.name)
            };
            let mut candidates = request.tools().iter().filter(has_its_own_name);
            if let (None, Some(only), None) = (
                request.tool(&call.name),
                candidates.next(),
                candidates.next(),
            ) && !call.extra.contains_key("namespace")
            {
                call.name.clone_from(&only.name);
                call.irregular = true;
            }
            if call.style == CallStyle::Function
                && call.arguments.contains(".0")
                && is_object(&call.arguments)
            {
                let arguments = Raw::new(call.arguments.as_bytes());
                let mut changes = Vec::new();
                find_whole_floats(arguments, &mut changes);
                call.irregular |= !changes.is_empty();
                call.arguments = String::from_utf8_lossy(&arguments.replace(&changes)).into_owned();
            }
        }
    }

    /// The call that a piece points at, if it has begun.
    fn call_of(&mut self, piece: &CallPiece) -> Option<&mut ToolCall> {
        let new = &piece.part;
        let has_its_index = |call: &CallPiece| piece.index.is_none() || call.index == piece.index;
        let has_its_id = |call: &CallPiece| !new.id.is_empty() && call.part.id == new.id;
        let at = match self.0.iter().rposition(has_its_index) {
            Some(at) if new.id.is_empty() || self.0[at].part.id.is_empty() => at,
            // Some providers raise the index with every piece and repeat the id. Others use one id
            // for all calls.
            _ => self.0.iter().rposition(|call| {
                has_its_id(call) && (has_its_index(call) || new.name.is_empty())
            })?,
        };
        Some(&mut self.0[at].part)
    }

    fn begin(&mut self, piece: CallPiece) -> Result<(), Cause> {
        if self.0.len() >= MAX_CALLS {
            return Err(Cause::Endless);
        }
        self.0.push(piece);
        Ok(())
    }

    /// Checks the calls. A damaged call fails the reply. If the finish reason admits a cut, that
    /// call is dropped instead.
    pub fn finish(self, finish: &Finish, request: &Request) -> Result<WholeCalls, Cause> {
        let count = self.0.len();
        let mut calls: Vec<ToolCall> = Vec::new();
        for (n, CallPiece { part: mut call, .. }) in self.0.into_iter().enumerate() {
            let may_be_cut = finish.admits_a_cut() && n + 1 == count;
            restore_name(&mut call, request);
            let is_whole = match call.style {
                CallStyle::Freeform => !may_be_cut,
                _ if ["", "null"].contains(&call.arguments.trim()) => {
                    call.arguments = "{}".into();
                    call.irregular = true;
                    !may_be_cut
                        && !request
                            .tool(&call.name)
                            .is_some_and(|tool| tool.requires_arguments())
                }
                _ => is_object(&call.arguments),
            };
            if call.id.is_empty() || calls.iter().any(|earlier| earlier.id == call.id) {
                call.id = random_id("call_");
                call.irregular = true;
            }
            let tool = request.tool(&call.name);
            if is_whole
                && !call.name.is_empty()
                && tool.is_none_or(|tool| tool.adopt(&mut call).is_some())
            {
                calls.push(call);
            } else if !finish.admits_a_cut() {
                return Err(Cause::DamagedCall);
            }
        }
        let are_as_sent = calls.len() == count && !calls.iter().any(|call| call.irregular);
        Ok(WholeCalls { calls, are_as_sent })
    }
}

/// Gives a call its tool's full name, if the model was offered the tool under a shorter one.
fn restore_name(call: &mut ToolCall, request: &Request) {
    if request.tool(&call.name).is_some() {
        return;
    }
    if let Some(tool) = request
        .tools()
        .iter()
        .find(|tool| is_short_name_of(&call.name, &tool.name))
    {
        call.name.clone_from(&tool.name);
        call.irregular = true;
    }
}

fn relation(call: &ToolCall, new: &ToolCall, request: &Request) -> Relation {
    let has_a_new_name = !new.name.is_empty() && !call.name.is_empty() && new.name != call.name;
    if has_a_new_name {
        // A name may come in pieces too, but only before the arguments.
        let joined = format!("{}{}", call.name, new.name);
        let is_a_piece = call.arguments.is_empty()
            && (request.tool(&call.name).is_none() || request.tool(&new.name).is_none())
            && request
                .tools()
                .iter()
                .any(|tool| tool.name.starts_with(&joined));
        return if is_a_piece {
            Relation::Continues
        } else {
            Relation::BeginsAnother
        };
    }
    let begins_again = call.style == CallStyle::Function
        && new.arguments.trim_start().starts_with('{')
        && call.arguments.trim_end().ends_with('}')
        && is_object(&call.arguments);
    let is_the_same_call = new.name.is_empty() || !new.id.is_empty() && new.id == call.id;
    if !begins_again {
        Relation::Continues
    } else if is_the_same_call && (call.arguments == "{}" || call.arguments == new.arguments) {
        Relation::Restates
    } else {
        Relation::BeginsAnother
    }
}

/// Collects each number such as `7.0` in `value`, with its digits before the point.
fn find_whole_floats<'a>(value: Raw<'a>, found: &mut Vec<(Raw<'a>, &'a str)>) {
    if value.is_object() {
        value.members(|_, member| find_whole_floats(member, found));
    } else if value.is_list() {
        value
            .items()
            .for_each(|item| find_whole_floats(item, found));
    } else if let Some(digits) = value.json().strip_suffix(".0") {
        found.push((value, digits));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{protocol::Protocol, testing::request};

    type Piece = (Option<usize>, &'static str, &'static str, &'static str);

    fn assemble(pieces: &[Piece], finish: Finish) -> Option<Vec<String>> {
        let tool = |name, schema| json!({ "function": { "name": name, "parameters": schema } });
        let tools = [
            tool("f", json!({ "required": ["x"] })),
            tool("g", json!({})),
            tool("get_all", json!({})),
        ];
        let request = request(
            Protocol::OpenAi,
            json!({ "messages": [{}], "tools": tools }),
        );
        let mut calls = Calls::default();
        for &(index, id, name, arguments) in pieces {
            let part = ToolCall {
                id: id.into(),
                name: name.into(),
                arguments: arguments.into(),
                ..Default::default()
            };
            calls.push(CallPiece { index, part }, &request).unwrap();
        }
        let calls = calls.finish(&finish, &request).ok()?.calls;
        let ids: std::collections::HashSet<_> = calls
            .iter()
            .map(|call| &call.id)
            .filter(|id| !id.is_empty())
            .collect();
        assert_eq!(ids.len(), calls.len());
        Some(
            calls
                .iter()
                .map(|call| format!("{}{}", call.name, call.arguments))
                .collect(),
        )
    }

    #[test]
    fn every_numbering_gives_the_same_two_calls() {
        let a = Some(0);
        let b = Some(1);
        let c = Some(2);
        let spellings: [&[Piece]; 10] = [
            &[
                (a, "1", "f", ""),
                (b, "2", "g", "{"),
                (a, "", "", r#"{"x":1}"#),
                (b, "", "", "}"),
            ],
            &[(a, "1", "f", r#"{"x":1}"#), (a, "2", "g", "{}")],
            &[
                (a, "1", "f", "{}"),
                (a, "", "", r#"{"x":1}"#),
                (b, "2", "g", "null"),
            ],
            &[
                (a, "1", "f", r#"{"x":1}"#),
                (a, "", "", r#"{"x":1}"#),
                (b, "2", "g", ""),
            ],
            &[
                (None, "", "f", r#"{"x":"#),
                (None, "", "", "1}"),
                (None, "", "g", ""),
            ],
            &[(a, "1", "f", r#"{"x":1}"#), (a, "", "g", "{}")],
            &[
                (b, "1", "f", r#"{"x""#),
                (b, "1", "f", ":1}"),
                (c, "2", "g", ""),
            ],
            &[(a, "1", "f", r#"{"x":1}"#), (b, "1", "g", "{}")],
            &[
                (a, "1", "f", r#"{"x""#),
                (b, "1", "", ":1}"),
                (c, "2", "g", "{}"),
            ],
            &[
                (a, "1", "f", r#"{"x":1}"#),
                (a, "1", "f", r#"{"x":1}"#),
                (b, "2", "g", "{}"),
            ],
        ];
        for pieces in spellings {
            assert_eq!(
                assemble(pieces, Finish::Stop).unwrap(),
                [r#"f{"x":1}"#, "g{}"],
                "{pieces:?}"
            );
        }
    }

    #[test]
    fn a_name_alone_is_a_call_only_if_the_tool_needs_no_arguments() {
        assert_eq!(
            assemble(&[(None, "1", "g", "")], Finish::Stop).unwrap(),
            ["g{}"]
        );
        for nothing in ["", " ", "null"] {
            assert_eq!(assemble(&[(None, "1", "f", nothing)], Finish::Calls), None);
        }
    }

    #[test]
    fn two_calls_are_never_fused_and_one_name_is_never_split() {
        for (index, id) in [(None, ""), (Some(0), ""), (Some(0), "1")] {
            let two = [
                (index, id, "g", ""),
                (index, id, "f", ""),
                (index, "", "", r#"{"x":1}"#),
            ];
            assert_eq!(
                assemble(&two, Finish::Stop).unwrap(),
                ["g{}", r#"f{"x":1}"#]
            );
            let first_is_cut = [
                (index, id, "f", r#"{"x":"#),
                (index, id, "g", ""),
                (index, "", "", "{}}"),
            ];
            assert_eq!(assemble(&first_is_cut, Finish::Stop), None);
            let one = [
                (index, id, "g", ""),
                (index, "", "et_", ""),
                (index, "", "all", "{}"),
            ];
            assert_eq!(assemble(&one, Finish::Stop).unwrap(), ["get_all{}"]);
        }
    }

    #[test]
    fn a_cut_call_is_dropped_by_length_and_fails_any_other_finish() {
        for cut in [r#"{"x":"#, ""] {
            let pieces = [(Some(0), "1", "f", "{}"), (Some(1), "2", "g", cut)];
            assert_eq!(assemble(&pieces, Finish::Length).unwrap(), ["f{}"]);
        }
        assert_eq!(
            assemble(&[(None, "1", "f", r#"{"x":1"#)], Finish::Calls),
            None
        );
    }
}
