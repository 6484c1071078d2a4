//! JSON Schemas of the files that users write, for editors. The tests derive them from the types, so that the program need
//! not carry the code that does.

pub const ALL: [(&str, &str); 7] = [
    ("config", include_str!("../../schemas/config.json")),
    ("feed", include_str!("../../schemas/feed.json")),
    ("host", include_str!("../../schemas/host.json")),
    ("profile", include_str!("../../schemas/profile.json")),
    ("recipe", include_str!("../../schemas/recipe.json")),
    ("suite", include_str!("../../schemas/suite.json")),
    ("toolchain", include_str!("../../schemas/toolchain.json")),
];

/// Fails unless the committed file has `text`. With `BLESS=1` it writes the file instead.
#[cfg(test)]
pub fn assert_current(path: &str, text: &str) {
    let file = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    let is_current = std::fs::read_to_string(&file).is_ok_and(|committed| committed == text);
    if !is_current && std::env::var_os("BLESS").is_some() {
        return std::fs::write(&file, text).unwrap();
    }
    assert!(is_current, "{path} is out of date; `BLESS=1 cargo test` writes it");
}

#[cfg(test)]
mod tests {
    use schemars::generate::SchemaSettings;
    use schemars::transform::RecursiveTransform;
    use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

    use crate::digest::Digest;
    use crate::load::document::{Setting, Text};
    use crate::load::{config, feed, profile, recipe, suite, toolchain};
    use crate::version::Range;

    macro_rules! described {
        ($type:ty, $($schema:tt)*) => {
            impl JsonSchema for $type {
                fn schema_name() -> std::borrow::Cow<'static, str> {
                    stringify!($type).into()
                }

                fn inline_schema() -> bool {
                    true
                }

                fn json_schema(_: &mut SchemaGenerator) -> Schema {
                    json_schema!($($schema)*)
                }
            }
        };
    }

    described!(Text, {"type": "string"});
    described!(Range, {"type": "string", "examples": [">=6.1, <7"]});
    described!(Digest, {"type": "string", "pattern": "^(sha256:)?[0-9a-fA-F]{64}$"});
    described!(Setting, {"type": ["string", "integer", "boolean", "array"], "items": {"type": "string"}});

    fn check<T: JsonSchema>(kind: &str) {
        // Editors read this draft best. An absent key has no value, so it has no default either.
        let without_defaults = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("default")));
        let schema =
            SchemaSettings::draft07().with_transform(without_defaults).into_generator().into_root_schema_for::<T>();
        super::assert_current(
            &format!("schemas/{kind}.json"),
            &format!("{}\n", serde_json::to_string_pretty(&schema).unwrap()),
        );
    }

    #[test]
    fn the_schemas_are_current() {
        check::<config::Config>("config");
        check::<feed::Feed>("feed");
        check::<toolchain::Host>("host");
        check::<profile::Profile>("profile");
        check::<recipe::Recipe>("recipe");
        check::<suite::Suite>("suite");
        check::<toolchain::Toolchain>("toolchain");
    }
}
