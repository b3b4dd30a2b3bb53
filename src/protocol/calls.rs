//! Puts tool calls together from their pieces, however a provider numbers them.

use serde_json::{Map, Value};

use super::{Finish, random_id};
use crate::config::Fingerprint;

const MAX_CALLS: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CallStyle {
    #[default]
    Function,
    /// OpenAI's custom tools, whose input is any text.
    Freeform,
    /// OpenAI's older `function_call`.
    Legacy,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// Exactly as the model wrote them.
    pub arguments: String,
    pub style: CallStyle,
    /// The provider's own JSON for it would trip a strict client.
    pub irregular: bool,
    /// Fields that must come back with the call, such as Gemini's thought signature.
    pub extra: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallPiece {
    pub index: Option<usize>,
    pub part: ToolCall,
}

#[derive(Default)]
pub struct Calls {
    open: Vec<CallPiece>,
    overflowed: bool,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn push(&mut self, piece: CallPiece) {
        let new = &piece.part;
        let by_index = |call: &CallPiece| piece.index.is_none() || call.index == piece.index;
        let by_id = |call: &CallPiece| !new.id.is_empty() && call.part.id == new.id;
        let at = self.open.iter().rposition(by_index);
        let at = match at {
            Some(at) if new.id.is_empty() || self.open[at].part.id.is_empty() => Some(at),
            // Some providers raise the index with every piece and repeat the id; others use one id for all calls.
            _ => self
                .open
                .iter()
                .rposition(|call| by_id(call) && (by_index(call) || new.name.is_empty())),
        };
        let Some(call) = at.map(|at| &mut self.open[at].part) else {
            return self.begin(piece);
        };

        let is_unnamed = new.name.is_empty() || !new.id.is_empty() && new.id == call.id;
        let names_another = !is_unnamed && !call.name.is_empty() && new.name != call.name;
        let begins_json = new.arguments.trim_start().starts_with('{');
        let is_over = || call.arguments.trim_end().ends_with('}') && is_object(&call.arguments);
        if call.style == CallStyle::Function && (begins_json || names_another) && is_over() {
            // Some gateways open a call with `{}`, and some close it by saying it all again.
            if is_unnamed && (call.arguments == "{}" || call.arguments == new.arguments) {
                call.arguments.clear();
            } else {
                let name = if new.name.is_empty() {
                    call.name.clone()
                } else {
                    new.name.clone()
                };
                return self.begin(CallPiece {
                    part: ToolCall { name, ..piece.part },
                    ..piece
                });
            }
        } else if names_another && begins_json {
            return self.begin(piece);
        }
        call.irregular |= piece.part.irregular;
        if call.id.is_empty() {
            call.id = piece.part.id;
        }
        if call.name != piece.part.name {
            call.name += &piece.part.name;
        }
        call.arguments += &piece.part.arguments;
        call.extra.extend(piece.part.extra);
    }

    fn begin(&mut self, piece: CallPiece) {
        if self.open.len() < MAX_CALLS {
            self.open.push(piece);
        } else {
            self.overflowed = true;
        }
    }

    /// The whole calls, and whether they are just as they were sent. `None` if one is damaged and the finish reason does not say so.
    pub fn finish(self, finish: &Finish) -> Option<(Vec<ToolCall>, bool)> {
        let count = self.open.len();
        let mut whole: Vec<ToolCall> = Vec::new();
        for (n, CallPiece { part: mut call, .. }) in self.open.into_iter().enumerate() {
            let may_be_cut = finish.admits_a_cut() && n + 1 == count;
            if call.style != CallStyle::Freeform
                && ["", "null"].contains(&call.arguments.trim())
                && !may_be_cut
            {
                call.arguments = "{}".into();
            }
            let intact = if call.style == CallStyle::Freeform {
                !may_be_cut
            } else {
                is_object(&call.arguments)
            };
            if call.id.is_empty() || whole.iter().any(|earlier| earlier.id == call.id) {
                (call.id, call.irregular) = (random_id("call_"), true);
            }
            if intact && !call.name.is_empty() {
                whole.push(call);
            }
        }
        let all = whole.len() == count;
        let as_sent = all && !whole.iter().any(|call| call.irregular);
        (!self.overflowed && (all || finish.admits_a_cut())).then_some((whole, as_sent))
    }
}

fn is_object(json: &str) -> bool {
    super::scan::members(json.as_bytes(), |_, _| ()).is_some()
}

/// Nine letters and digits, which every provider accepts, and the same on every turn so that prompt caches hold.
pub fn substitute_id(id: &str) -> String {
    const ALPHABET: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let digits = std::iter::successors(Some(Fingerprint::of([id]).0), |rest| Some(rest / 62));
    digits
        .take(9)
        .map(|rest| char::from(ALPHABET[(rest % 62) as usize]))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    type Piece = (Option<usize>, &'static str, &'static str, &'static str);

    fn assemble(pieces: &[Piece], finish: Finish) -> Option<Vec<String>> {
        let mut calls = Calls::default();
        for &(index, id, name, arguments) in pieces {
            let part = ToolCall {
                id: id.into(),
                name: name.into(),
                arguments: arguments.into(),
                ..Default::default()
            };
            calls.push(CallPiece { index, part });
        }
        let (calls, _) = calls.finish(&finish)?;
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
        let (a, b, c) = (Some(0), Some(1), Some(2));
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
