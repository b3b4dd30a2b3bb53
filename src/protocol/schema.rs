//! Rewrites a JSON schema for servers that accept only a part of the standard.
//!
//! [`move_to_description`] removes keywords, and restates their constraints in the description.
//! [`simplify`] inlines each `$ref`, merges a top-level `anyOf`, `oneOf` or `allOf` into one
//! object, reduces a list of types to one, and adds missing `items` and `properties`.

use serde_json::{Map, Value, json};

use crate::json::each;

type Schema = Map<String, Value>;

/// Keywords that some providers refuse, and that a tool works without.
#[rustfmt::skip]
pub const DISPENSABLE: [&str; 36] = [
    "$schema", "$id", "$comment", "additionalProperties", "unevaluatedProperties", "propertyNames",
    "patternProperties", "minProperties", "maxProperties", "dependencies", "dependentRequired",
    "pattern", "format", "minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum",
    "exclusiveMaximum", "multipleOf", "minItems", "maxItems", "uniqueItems", "contains", "const",
    "default", "examples", "title", "deprecated", "readOnly", "writeOnly", "nullable", "not",
    "contentEncoding", "contentMediaType", "prefixItems",
];
const SCHEMAS_BY_NAME: [&str; 3] = ["properties", "$defs", "definitions"];
const COMBINATORS: [&str; 3] = ["anyOf", "oneOf", "allOf"];
const MOST_INLINED: usize = 256;
const DEEPEST_INLINED: usize = 8;

/// Removes these keywords at every depth, and says in the description what they asked for.
pub fn move_to_description(root: &mut Value, keywords: &[&str]) {
    walk(root, &mut |schema| {
        for keyword in keywords {
            let Some(value) = schema.shift_remove(*keyword) else {
                continue;
            };
            let tells_the_model =
                !keyword.starts_with('$') && !value.is_boolean() && *keyword != "title";
            if tells_the_model {
                let before = schema
                    .get("description")
                    .and_then(Value::as_str)
                    .unwrap_or_default();
                let description = format!("{before} ({keyword}: {value})");
                schema.insert("description".into(), description.trim_start().into());
            }
        }
    });
}

/// Leaves only shapes that every provider takes.
pub fn simplify(root: &mut Value) {
    inline_references(root);
    let Some(top) = root.as_object_mut() else {
        return;
    };
    merge_alternatives(top);
    top.insert("type".into(), "object".into());
    walk(root, &mut |schema| {
        if let Some(kinds @ Value::Array(_)) = schema.get_mut("type") {
            let first = each(kinds).find(|kind| *kind != "null").cloned();
            *kinds = first.unwrap_or_else(|| "string".into());
        }
        schema.retain(|keyword, value| keyword != "required" || value.is_array());
        match schema.get("type").and_then(Value::as_str) {
            Some("array") => _ = schema.entry("items").or_insert(json!({})),
            Some("object") => _ = schema.entry("properties").or_insert(json!({})),
            _ => {}
        }
    });
}

fn inline_references(root: &mut Value) {
    let whole = root.clone();
    let mut allowance = MOST_INLINED;
    inline(root, &whole, &mut vec!["#".to_owned()], &mut allowance);
}

/// Replaces each `$ref` with its target. `inside` lists the references that are being expanded. One
/// that is recursive, unresolved or over the limits is removed, and so constrains nothing.
fn inline(value: &mut Value, whole: &Value, inside: &mut Vec<String>, allowance: &mut usize) {
    walk(value, &mut |schema| {
        schema.retain(|keyword, _| !["$defs", "definitions"].contains(&keyword.as_str()));
        let Some(Value::String(reference)) = schema.shift_remove("$ref") else {
            return;
        };
        let target = reference
            .strip_prefix('#')
            .and_then(|pointer| whole.pointer(pointer));
        let may_inline =
            *allowance > 0 && inside.len() < DEEPEST_INLINED && !inside.contains(&reference);
        let Some(mut target) = target.filter(|_| may_inline).cloned() else {
            return;
        };
        *allowance -= 1;
        inside.push(reference);
        inline(&mut target, whole, inside, allowance);
        inside.pop();
        for (keyword, value) in target
            .as_object_mut()
            .map(std::mem::take)
            .into_iter()
            .flatten()
        {
            schema.entry(keyword).or_insert(value);
        }
    });
}

/// A tool's arguments must be one object, so it gets the properties of all its alternatives.
fn merge_alternatives(top: &mut Schema) {
    for combinator in COMBINATORS {
        let Some(alternatives) = top.shift_remove(combinator) else {
            continue;
        };
        let Value::Object(merged) = top.entry("properties").or_insert(json!({})) else {
            continue;
        };
        let properties =
            each(&alternatives).filter_map(|alternative| alternative["properties"].as_object());
        for (name, property) in properties.flatten() {
            merged.entry(name).or_insert_with(|| property.clone());
        }
    }
}

/// Visits schemas only: a property that is called `pattern` is no keyword.
fn walk(value: &mut Value, visit: &mut impl FnMut(&mut Schema)) {
    match value {
        Value::Array(schemas) => schemas.iter_mut().for_each(|schema| walk(schema, visit)),
        Value::Object(schema) => {
            visit(schema);
            for (keyword, inner) in schema {
                let keyword = keyword.as_str();
                if SCHEMAS_BY_NAME.contains(&keyword) {
                    let named = inner.as_object_mut().into_iter().flat_map(Map::values_mut);
                    named.for_each(|schema| walk(schema, visit));
                } else if COMBINATORS.contains(&keyword)
                    || ["items", "prefixItems", "additionalProperties"].contains(&keyword)
                {
                    walk(inner, visit);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shape_is_made_simple() {
        let object = |properties| json!({ "type": "object", "properties": properties });
        for (mut before, after) in [
            (
                object(json!({ "rows": { "type": ["array", "null"] } })),
                object(json!({ "rows": { "type": "array", "items": {} } })),
            ),
            (
                json!({ "anyOf": [{ "$ref": "#/$defs/a" }, { "properties": { "b": {} } }], "$defs": { "a": { "properties": { "a": {} } } } }),
                object(json!({ "a": {}, "b": {} })),
            ),
            (
                object(json!({ "left": { "$ref": "#" } })),
                object(json!({ "left": {} })),
            ),
        ] {
            simplify(&mut before);
            assert_eq!(before, after);
        }
    }
}
