//! TOML parsing, with errors that quote the file and values that can be quoted later.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_spanned::Spanned;

use crate::error::{Failure, InputFile, Place};

thread_local! {
    /// The file being parsed. Serde has no way to hand context to nested values.
    static CURRENT_FILE: RefCell<Option<Arc<InputFile>>> = const { RefCell::new(None) };
}

pub fn parse<T: DeserializeOwned>(file: InputFile) -> Result<T, Failure> {
    let file = Arc::new(file);
    CURRENT_FILE.set(Some(file.clone()));
    let parsed = toml_edit::de::from_str(&file.text);
    CURRENT_FILE.set(None);
    parsed.map_err(|error| {
        let failure = unknown_name(error.message()).unwrap_or_else(|| Failure::input(error.message().trim()));
        let needs_quotes = ["floating point", "integer"].iter().any(|kind| error.message().contains(kind))
            && error.message().ends_with("a string");
        if needs_quotes { failure.hint("put it in quotes") } else { failure }
            .at(Some(Place { span: error.span().unwrap_or_default(), file }))
    })
}

/// Adds a suggestion to serde's "unknown field `x`, expected one of `a`, `b`".
fn unknown_name(message: &str) -> Option<Failure> {
    let what = match message.split_once('`')?.0 {
        "unknown field " => "key",
        "unknown variant " => "value",
        _ => return None,
    };
    let mut quoted = message.split('`').skip(1).step_by(2);
    Some(Failure::unknown(what, quoted.next()?, quoted))
}

/// A string and where it was written. One from the command line has no place.
#[derive(Clone, Debug, Default)]
pub struct Text {
    value: String,
    pub place: Option<Place>,
}

impl Text {
    pub fn error(&self, message: impl Into<String>) -> Failure {
        Failure::input(message).at(self.place.clone())
    }

    pub fn unknown(&self, what: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> Failure {
        Failure::unknown(what, self, known).at(self.place.clone())
    }

    /// The text as a path. It is relative to the file that it was written in, and `~/` is the home folder.
    pub fn path_from_its_file(&self) -> std::path::PathBuf {
        let folder = self.place.as_ref().and_then(|place| std::path::Path::new(&place.file.name).parent());
        let in_home = self.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
        in_home.unwrap_or_else(|| folder.unwrap_or("".as_ref()).join(self.as_str()))
    }

    pub fn as_str(&self) -> &str {
        &self.value
    }
}

/// A value and its place. What one gfxforge hands to another is in no file, and has none.
fn placed<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<(T, Option<Place>), D::Error> {
    let Some(file) = CURRENT_FILE.with_borrow(Clone::clone) else { return Ok((T::deserialize(deserializer)?, None)) };
    let spanned = Spanned::<T>::deserialize(deserializer)?;
    let place = Place { file, span: spanned.span() };
    Ok((spanned.into_inner(), Some(place)))
}

impl From<&str> for Text {
    fn from(value: &str) -> Self {
        Self { value: value.to_owned(), place: None }
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.value
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        self
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        self
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl Eq for Text {}

impl PartialOrd for Text {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Text {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.value.cmp(&other.value)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self)
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        placed(deserializer).map(|(value, place)| Self { value, place })
    }
}

/// A variable, cache entry or list of mirrors: one value, which replaces an earlier one, or a list, which extends it.
#[derive(Clone, Debug, Default)]
pub struct Setting {
    pub items: Vec<Text>,
    appends: bool,
}

impl Setting {
    pub fn one(value: &str) -> Self {
        Self { items: vec![value.into()], appends: false }
    }
}

pub type Settings = BTreeMap<Text, Setting>;

pub fn merge_settings(settings: &mut Settings, later: &Settings) {
    for (name, setting) in later {
        let items = &mut settings.entry(name.clone()).or_default().items;
        if !setting.appends {
            items.clear();
        }
        items.extend(setting.items.iter().cloned());
    }
}

enum WrittenSetting {
    One(String),
    List(Vec<Text>),
}

impl<'de> Deserialize<'de> for WrittenSetting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = WrittenSetting;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a string in quotes, a whole number, true, false or a list of strings")
            }

            fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
                Ok(WrittenSetting::One(if value { "ON" } else { "OFF" }.into()))
            }

            fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
                Ok(WrittenSetting::One(value.to_string()))
            }

            fn visit_str<E>(self, value: &str) -> Result<Self::Value, E> {
                Ok(WrittenSetting::One(value.into()))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(WrittenSetting::List)
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

impl<'de> Deserialize<'de> for Setting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match placed(deserializer)? {
            (WrittenSetting::One(value), place) => Self { items: vec![Text { value, place }], appends: false },
            (WrittenSetting::List(items), _) => Self { items, appends: true },
        })
    }
}

impl Serialize for Setting {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.items[..] {
            [one] if !self.appends => one.serialize(serializer),
            items => items.serialize(serializer),
        }
    }
}
