//! Fixes to the tools of a request.

use serde_json::Value;

use super::history::edit_nodes;
use crate::{
    json::{Object, TooLarge},
    protocol::{Dialect, editing::Node, schema, short_name},
};

/// Shortens tool names to `limit` in the tools, `tool_choice` and past calls. The reply reader
/// restores the original name in the model's calls.
pub fn shorten_names(
    body: &mut Object,
    dialect: &dyn Dialect,
    limit: usize,
) -> Result<(), TooLarge> {
    let shorten = |holder: &mut Value, pointer| {
        if let Some(Value::String(name)) = holder.pointer_mut(pointer) {
            *name = short_name(name, limit);
        }
    };
    let name = dialect.tool_pointers().name;
    body.edit("tool_choice", |choice| shorten(choice, name))?;
    body.edit("tools", |tools| {
        tools
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(|tool| shorten(tool, name))
    })?;
    edit_nodes(body, dialect, |node, object| {
        if let Node::Call { name, .. } = node {
            shorten(object, name);
        }
    })
}

pub fn drop_keywords(
    body: &mut Object,
    dialect: &dyn Dialect,
    keywords: &[&str],
) -> Result<(), TooLarge> {
    let pointer = dialect.tool_pointers().schema;
    body.edit("tools", |tools| {
        let tools = tools.as_array_mut().into_iter().flatten();
        for parameters in tools.filter_map(|tool| tool.pointer_mut(pointer)) {
            schema::move_to_description(parameters, keywords);
        }
    })
}
