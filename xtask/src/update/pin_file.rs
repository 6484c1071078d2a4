//! Changes values in a toolchain or lock file, and nothing else: comments, order and line endings stay.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Serialize;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, TableLike, Value};

const BYTE_ORDER_MARK: char = '\u{feff}';

pub struct PinFile {
    document: DocumentMut,
    original: String,
    pub changes: Vec<Change>,
}

#[derive(Serialize)]
pub struct Change {
    /// The source or package that changed.
    pub name: String,
    pub key: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl PinFile {
    pub fn parse(text: String) -> Result<Self> {
        Ok(Self { document: text.trim_start_matches(BYTE_ORDER_MARK).parse()?, original: text, changes: Vec::new() })
    }

    pub fn top(&mut self) -> &mut Table {
        self.document.as_table_mut()
    }

    pub fn has_source(&self, name: &str) -> bool {
        self.document.get("source").and_then(|sources| sources.get(name)).is_some()
    }

    /// Copies a source from the file of a base toolchain, so that it can be changed for this toolchain alone.
    pub fn inherit_source(&mut self, name: &str, base: &Self) -> Result<()> {
        let written = base.document["source"][name].as_table_like().context("a source is a table")?;
        let copy =
            written.iter().map(|(key, item)| (key, item.clone().into_value().map_or_else(|item| item, Item::Value)));
        let sources = self.document.entry("source").or_insert_with(|| {
            let mut sources = Table::new();
            sources.set_implicit(true);
            sources.into()
        });
        sources.as_table_like_mut().context("`source` is a table")?.insert(name, Table::from_iter(copy).into());
        Ok(())
    }

    pub fn source(&mut self, name: &str) -> Result<&mut dyn TableLike> {
        self.document["source"][name].as_table_like_mut().context("a source is a table")
    }

    pub fn set(&mut self, source: &str, key: &str, value: &str) -> Result<()> {
        let table = self.source(source)?;
        let before = table.get(key).and_then(Item::as_str).map(str::to_owned);
        if before.as_deref().is_some_and(|before| before.eq_ignore_ascii_case(value)) {
            return Ok(());
        }
        match table.get_mut(key).and_then(Item::as_value_mut) {
            Some(old) => replace(old, value.into()),
            None => drop(table.insert(key, toml_edit::value(value))),
        }
        self.changes.push(Change {
            name: source.to_owned(),
            key: key.to_owned(),
            before,
            after: Some(value.to_owned()),
        });
        Ok(())
    }

    /// Replaces the list `packages`, at the top or in `table`, if what `key` says of any package differs. Says whether it did.
    pub fn set_packages<const N: usize>(
        &mut self,
        table: Option<&str>,
        key: &str,
        [before, after]: [BTreeMap<String, String>; 2],
        rows: impl Iterator<Item = [(&'static str, String); N]>,
    ) -> Result<bool> {
        for name in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            let change = Change {
                name: name.clone(),
                key: key.into(),
                before: before.get(name).cloned(),
                after: after.get(name).cloned(),
            };
            self.changes.extend((change.before != change.after).then_some(change));
        }
        if before != after {
            let top = self.document.as_item_mut();
            let table = if let Some(name) = table { &mut top[name] } else { top }
                .as_table_like_mut()
                .context("it is a table")?;
            match table.get_mut("packages").and_then(Item::as_value_mut) {
                Some(old) => replace(old, one_to_a_line(rows).into()),
                None => drop(table.insert("packages", toml_edit::value(one_to_a_line(rows)))),
            }
        }
        Ok(before != after)
    }

    pub fn text(&self) -> String {
        let mut text = self.document.to_string();
        if self.original.contains("\r\n") {
            text = text.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        if self.original.starts_with(BYTE_ORDER_MARK) {
            text.insert(0, BYTE_ORDER_MARK);
        }
        text
    }
}

/// Keeps the spaces and the comment around the old value.
pub fn replace(old: &mut Value, mut new: Value) {
    *new.decor_mut() = old.decor().clone();
    *old = new;
}

/// A list of small tables.
pub fn one_to_a_line<const N: usize>(tables: impl Iterator<Item = [(&'static str, String); N]>) -> Array {
    let mut list = Array::new();
    tables.for_each(|table| list.push_formatted(Value::from(InlineTable::from_iter(table)).decorated("\n    ", "")));
    list.set_trailing_comma(true);
    list.set_trailing("\n");
    list
}

/// Rewrites a string, or each string of a list.
pub fn rewrite(item: Option<&mut Item>, change: impl Fn(&str) -> String) {
    let values: Vec<&mut Value> = match item.and_then(Item::as_value_mut) {
        Some(Value::Array(list)) => list.iter_mut().collect(),
        one => one.into_iter().collect(),
    };
    for value in values {
        if let Some(new) = value.as_str().map(&change).filter(|new| Some(new.as_str()) != value.as_str()) {
            replace(value, new.into());
        }
    }
}

/// Replaces `old` where it is a whole version: 7.0.2 is not found in 7.0.20 or 17.0.2.
pub fn replace_version(text: &str, old: &str, new: &str) -> String {
    let pattern = regex::Regex::new(&format!(r"(^|[^0-9.]){}($|[^0-9.]|\.[^0-9]|\.$)", regex::escape(old)))
        .expect("it is escaped");
    pattern.replace_all(text, |found: &regex::Captures| format!("{}{new}{}", &found[1], &found[2])).into_owned()
}
