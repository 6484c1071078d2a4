//! `completions`, `man` and `schema`: what shells, `man` and editors are told about the program.

use anyhow::Result;
use clap::CommandFactory;
use serde_json::json;

use super::Answer;
use crate::cli::Cli;
use crate::error::Failure;
use crate::load::schema;

fn answer(bytes: Vec<u8>) -> Result<Answer> {
    let text = String::from_utf8(bytes)?;
    Ok(Answer::new(&text, json!({"text": text})))
}

pub fn completions(shell: clap_complete::Shell) -> Result<Answer> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gfxforge", &mut script);
    answer(script)
}

/// Each command that users are shown, with its full name.
fn commands(outer: &clap::Command, name: &str) -> Vec<(String, clap::Command)> {
    let shown = outer.get_subcommands().filter(|command| !command.is_hide_set() && command.get_name() != "help");
    let with_inner = |command: &clap::Command| {
        let name = format!("{name} {}", command.get_name());
        if command.has_subcommands() { commands(command, &name) } else { vec![(name, command.clone())] }
    };
    shown.flat_map(with_inner).collect()
}

/// One page, with a section for each command.
pub fn man() -> Result<Answer> {
    let (top, mut page) = (Cli::command(), Vec::new());
    let whole = clap_mangen::Man::new(top.clone());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    whole.render_options_section(&mut page)?;
    for (name, command) in commands(&top, "gfxforge") {
        let (part, mut text) = (clap_mangen::Man::new(command), Vec::new());
        part.render_description_section(&mut text)?;
        part.render_options_section(&mut text)?;
        part.render_extra_section(&mut text)?;
        let text = String::from_utf8(text)?
            .replace(".SH DESCRIPTION\n", "")
            .replace(".SH EXTRA\n", ".PP\n.nf\n")
            .replace(".SH ", ".SS ");
        page.extend(format!(".SH \"{}\"\n{text}.fi\n", name.to_uppercase()).into_bytes());
    }
    answer(page)
}

pub fn schema(kind: &str) -> Result<Answer> {
    let found = schema::ALL.iter().find(|(name, _)| *name == kind);
    let (_, text) = found.ok_or_else(|| Failure::unknown("kind of file", kind, schema::ALL.map(|(name, _)| name)))?;
    Ok(Answer::new(*text, serde_json::from_str(text)?))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn table(command: &clap::Command, heading: Option<&str>) -> String {
        let row = |option: &clap::Arg| {
            let names = option
                .get_short()
                .map(|short| format!("-{short}"))
                .into_iter()
                .chain(option.get_long().map(|long| format!("--{long}")));
            let default_name = option.get_id().as_str().to_uppercase();
            let value = option.get_value_names().map_or(default_name, |names| names[0].to_string());
            let words = [
                Vec::from_iter(names).join(", "),
                if option.get_action().takes_values() { value } else { String::new() },
            ];
            let choices =
                Vec::from_iter(option.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())));
            let mut help = option.get_help().map(ToString::to_string).unwrap_or_default();
            if option.get_action().takes_values() {
                help.extend((!choices.is_empty()).then(|| format!(": {}", choices.join(", "))));
                help.extend(
                    option.get_default_values().first().map(|value| format!(" [default: {}]", value.display())),
                );
            }
            format!("| `{}` | {} |\n", words.join(" ").trim().replace('|', "\\|"), help.replace('|', "\\|"))
        };
        let rows: String =
            command.get_arguments().filter(|option| option.get_help_heading() == heading).map(row).collect();
        if rows.is_empty() { rows } else { format!("\n| Option | Meaning |\n| --- | --- |\n{rows}") }
    }

    #[test]
    fn the_reference_page_is_current() {
        const CHOOSING: &str = "Choosing a toolchain";
        let (top, mut page) = (
            Cli::command(),
            String::from("# Command reference\n\n`BLESS=1 cargo test` writes this page from the program's own help.\n"),
        );
        let all = commands(&top, "gfxforge");
        page += &format!(
            "\n## General options\n{}\n## {CHOOSING}\n{}",
            table(&top, Some("General options")),
            table(&all[0].1, Some(CHOOSING))
        );
        for (name, command) in &all {
            page += &format!("\n## `{name}`\n\n{}.\n{}", command.get_about().unwrap(), table(command, None));
            let chooses = |id: &str| {
                command
                    .get_arguments()
                    .any(|option| option.get_id() == id && option.get_help_heading() == Some(CHOOSING))
            };
            let root = if chooses("root") { ", or `--root DIR` for an installed ROCm" } else { "" };
            page.extend(
                chooses("variant").then(|| {
                    format!("\nIt takes the options that [choose a toolchain](#choosing-a-toolchain){root}.\n")
                }),
            );
            page += &format!("\n```sh\n{}\n```\n", examples(command).join("\n"));
        }
        crate::load::schema::assert_current("../docs/reference.md", &page);
    }

    fn examples(command: &clap::Command) -> Vec<String> {
        let text =
            command.get_after_help().unwrap_or_else(|| panic!("{} has no example", command.get_name())).to_string();
        text.lines().skip(1).map(|line| line.trim().to_owned()).collect()
    }

    #[test]
    fn every_example_is_a_command_line_that_parses() {
        for example in commands(&Cli::command(), "gfxforge").iter().flat_map(|(_, command)| examples(command)) {
            let command = example[example.find("gfxforge").unwrap()..].split([')', '>', '|']).next().unwrap();
            Cli::try_parse_from(shlex::split(command).unwrap())
                .map(drop)
                .unwrap_or_else(|error| panic!("{example}: {error}"));
        }
    }
}
