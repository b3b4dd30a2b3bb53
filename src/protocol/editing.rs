//! What each dialect tells the fixes about its requests, so that one fix serves every protocol.
//!
//! A *fix* changes a request so that a model accepts it. Fixes work on trees of the history, and
//! ask [`Editing`] what each object in it is.

use bytes::Bytes;
use serde_json::{Value, json};

use super::Reasoning;
use crate::json::{Object, TooLarge};

/// What an object in a history is. Each `&str` is a JSON pointer to a member of that object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    Call {
        name: &'static str,
    },
    Result {
        content: &'static str,
    },
    Image,
    /// Reasoning that only the vendor which made it can read.
    SealedReasoning,
    /// A message, a text, or anything unknown.
    Other,
}

/// Where a tool, or a choice of one, has its name and its schema.
#[derive(Clone, Copy)]
pub struct ToolPointers {
    pub name: &'static str,
    pub schema: &'static str,
}

pub trait Editing {
    fn node(&self, object: &Value) -> Node;

    fn tool_pointers(&self) -> ToolPointers;

    /// A part of a user's message.
    fn text_part(&self, text: &str) -> Value {
        json!({ "type": "text", "text": text })
    }

    /// How hard the request asks the model to think, if it says.
    fn reasoning(&self, body: &Object) -> Option<Reasoning>;

    /// Sets how hard the model should think, and adjusts the fields that depend on that. `None`
    /// leaves the choice to the model.
    fn set_reasoning(&self, body: &mut Object, reasoning: Option<Reasoning>);

    /// Says the same reasoning in the protocol's other form, if it has two.
    fn respell_reasoning(&self, _body: &mut Object, _form: ReasoningForm) {}

    /// Asks for any JSON, and gives the schema as an instruction.
    fn schema_as_instruction(&self, _body: &mut Object) -> Result<(), TooLarge> {
        Ok(())
    }

    /// Removes text that is meant only for the protocol's vendor and changes on every turn, such as
    /// Claude Code's billing line. At another provider it would defeat the prompt cache.
    fn remove_vendor_stamps(&self, _body: &mut Object) -> Result<(), TooLarge> {
        Ok(())
    }

    /// Takes out the reasoning that another vendor has sealed, and says whether there was any.
    fn remove_foreign_seals(&self, _body: &mut Object, _keeper: &dyn SealKeeper) -> bool {
        false
    }

    /// Puts back into a translated history the reasoning that the client's protocol could not carry.
    fn restore_reasoning(&self, _body: &mut Object, _keeper: &dyn SealKeeper) {}

    /// Marks where the prompt cache should end, in a request that has no marks.
    fn mark_for_cache(&self, _body: &mut Object) {}
}

/// What standin remembers of earlier answers, as seen from the vendor that a request is going to. A
/// *seal* is encrypted reasoning, which only its own vendor can read.
pub trait SealKeeper: Sync {
    /// Whether a seal or an answer's id is known to be another vendor's.
    fn is_foreign(&self, token: &str) -> bool;

    /// The entries of sealed reasoning with which this vendor led up to a call.
    fn reasoning_before(&self, call_id: &str) -> Vec<Bytes>;
}

/// The two ways in which the Messages protocol says how hard to think.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReasoningForm {
    Budget,
    Effort,
}

/// The keys under which an object of a history holds more of them.
const CHILDREN: [&str; 3] = ["content", "tool_calls", "output"];

/// Visits each object in `list`, and then those inside it.
pub fn walk(list: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    for entry in list.as_array_mut().into_iter().flatten() {
        visit_tree(entry, visit);
    }
}

/// Visits `entry` if it is an object, and then the objects inside it.
pub fn visit_tree(entry: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    if entry.is_object() {
        visit(entry);
        for key in CHILDREN {
            entry
                .get_mut(key)
                .into_iter()
                .for_each(|children| walk(children, visit));
        }
    }
}
