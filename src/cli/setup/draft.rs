//! The config file's text while `init` or `add` edits it. Edits go through `toml_edit`, which keeps
//! the existing content, layout and comments.

use std::fmt;

use toml_edit::{Array, DocumentMut, Item, Table, Value, value};

use super::{
    pick::Pick,
    survey::{FoundProvider, GATEWAY_TOKEN},
};
use crate::{
    config::{Name, Vendor, VendorKind},
    protocol::Protocol,
};

#[derive(Default)]
pub struct Draft(DocumentMut);

impl Draft {
    pub fn parse(text: &str) -> Result<Self, toml_edit::TomlError> {
        text.parse().map(Self)
    }

    pub fn add_provider(&mut self, found: &FoundProvider) {
        let mut table = Table::new();
        table["base_url"] = value(&found.base_url);
        let host_identifies_vendor = found
            .base_url
            .parse()
            .is_ok_and(|url| Vendor::at(&url) == Some(found.vendor));
        if !host_identifies_vendor {
            table["vendor"] = value(found.vendor.name);
        }
        if let Some(variable) = found.key_variable {
            table["api_key_env"] = value(
                Value::from(variable).decorated(" ", " # its value is in .env, beside this file"),
            );
        }
        if !found.key_command.is_empty() {
            table["api_key_command"] = value(found.key_command.iter().copied().collect::<Array>());
        }
        if found.vendor.kind == VendorKind::Login {
            table["client_login"] = value(true);
        }
        if found.key_variable == Some(GATEWAY_TOKEN) {
            table["api_key_header"] = value("Authorization: Bearer");
        }
        if found.vendor.protocol == Protocol::Anthropic {
            table["protocol"] = value("anthropic");
        }
        self.insert("providers", found.table, table);
    }

    /// Adds a `[models.NAME]` table and returns its name: the model's id, with a suffix if a model
    /// or route already has that name.
    pub fn add_model(&mut self, provider: &str, pick: &Pick) -> String {
        let is_free = |name: &String| {
            let lacks_it = |section| {
                self.0
                    .get(section)
                    .and_then(|tables| tables.get(name))
                    .is_none()
            };
            lacks_it("models") && lacks_it("routes")
        };
        let plain = [pick.id.clone(), format!("{}-{provider}", pick.id)];
        let numbered = (2..).map(|number| format!("{}-{provider}-{number}", pick.id));
        let name = plain
            .into_iter()
            .chain(numbered)
            .find(is_free)
            .unwrap_or_default();
        let mut table = Table::new();
        table["provider"] = value(provider);
        if name != pick.id {
            table["id"] = value(&pick.id);
        }
        if let Some(window) = pick.context_window {
            table["context_window"] = value(window);
        }
        self.insert("models", &name, table);
        name
    }

    /// Adds a project that has no folders yet.
    pub fn add_project(&mut self, name: &str, providers: &[Name], route: Option<&str>) {
        let mut table = Table::new();
        table["paths"] = value(Array::new());
        table["providers"] = value(providers.iter().map(Name::as_str).collect::<Array>());
        if let Some(route) = route {
            table["route"] = value(route);
        }
        self.insert("projects", name, table);
    }

    /// Adds `entry` to the list at `path` unless it is there. A lone value becomes a list.
    pub fn add_to_list(&mut self, [section, name, key]: [&str; 3], entry: &str) {
        let item = &mut self.0[section][name][key];
        if !item.is_array() {
            *item = value(item.as_str().into_iter().collect::<Array>());
        }
        if let Some(list) = item
            .as_array_mut()
            .filter(|list| list.iter().all(|old| old.as_str() != Some(entry)))
        {
            list.push(entry);
        }
    }

    /// Appends `names` to the route's `models`. Returns `None` if the route has no such list.
    pub fn extend_route(&mut self, route: &str, names: &[String]) -> Option<()> {
        let route = self
            .0
            .get_mut("routes")?
            .as_table_like_mut()?
            .get_mut(route)?;
        let list = route
            .as_table_like_mut()?
            .get_mut("models")?
            .as_array_mut()?;
        let before_last = list
            .iter()
            .last()
            .and_then(|last| last.decor().prefix()?.as_str());
        let indent = before_last.and_then(|text| text.rsplit_once('\n'));
        let indent = indent.map(|(_, spaces)| format!("\n{spaces}"));
        let Some(indent) = indent else {
            list.extend(names);
            return Some(());
        };
        // The list has one name to a line. Keep any comment after the last name on that line.
        let mut comment = list
            .trailing()
            .as_str()
            .unwrap_or_default()
            .trim_end()
            .to_owned();
        for name in names {
            let before = std::mem::take(&mut comment) + &indent;
            list.push_formatted(Value::from(name).decorated(before, ""));
        }
        list.set_trailing("\n");
        Some(())
    }

    /// Moves the last of a route's models to right behind the one called `twin`.
    pub fn move_last_behind(&mut self, route: &str, twin: &str) -> Option<()> {
        let list = self.0["routes"][route]["models"].as_array_mut()?;
        let place = list.iter().position(|name| name.as_str() == Some(twin))? + 1;
        let last = list.remove(list.len() - 1);
        list.insert_formatted(place.min(list.len()), last);
        Some(())
    }

    /// Adds `table` as `[section.name]`, or inline if the section is an inline table.
    fn insert(&mut self, section: &str, name: &str, mut table: Table) {
        let mut without_a_heading = Table::new();
        without_a_heading.set_implicit(true);
        match self
            .0
            .entry(section)
            .or_insert(Item::Table(without_a_heading))
        {
            Item::Value(Value::InlineTable(tables)) => {
                tables.insert(name, table.into_inline_table().into());
            }
            Item::Table(tables) => {
                table.decor_mut().set_prefix("\n");
                tables.insert(name, Item::Table(table));
            }
            _ => {}
        }
    }
}

impl fmt::Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
