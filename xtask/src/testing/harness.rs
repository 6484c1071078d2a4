//! The checks of device code that need no GPU, and the helper programs behind them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::case::{Case, first_failure};
use super::plan::Plan;
use super::result::Level;
use super::{BUILD_TIME_LIMIT, Bench, is_worth_remembering};
use crate::arch::Target;
use crate::assemble::offload::{self, CodeObject};
use crate::digest::Digest;
use crate::error::Failure;
use crate::load::document::{Settings, Text};
use crate::process::Command;
use crate::progress::{self, Task};
use crate::resolve::sources::Sources;
use crate::resolve::substitute::Scope;
use crate::store::cache::{self, read_json, write_json};
use crate::store::checkout::{Stamp, write_tree};
use crate::store::utf8;

const LOAD_TIME_LIMIT: f64 = 600.0;
const OBJECT: &str = "\0object\0";

impl Bench<'_> {
    /// Harness commands with their names substituted and their tools built, and the folder to run them in. `None` if the
    /// root lacks a tool that they use.
    pub fn harness_commands(
        &self,
        written: &[Vec<Text>],
        target: Option<&Target>,
    ) -> Result<Option<(Vec<Vec<String>>, PathBuf)>> {
        let mut names = BTreeMap::from([("object".to_owned(), OBJECT.to_owned())]);
        for (name, tool) in &self.harness.tool {
            if written.iter().flatten().any(|word| word.contains(&format!("${{tool:{name}}}"))) {
                if tool.needs.as_ref().is_some_and(|file| !self.subject.prefix.join(file.as_str()).exists()) {
                    return Ok(None);
                }
                names.insert(format!("tool:{name}"), self.tool(name, &tool.build)?);
            }
        }
        self.substituted(written, target, |_| names.clone()).map(Some)
    }

    /// Gives the commands, and a folder that holds the support files which they name. `names` may depend on that folder.
    fn substituted(
        &self,
        written: &[Vec<Text>],
        target: Option<&Target>,
        names: impl Fn(&str) -> BTreeMap<String, String>,
    ) -> Result<(Vec<Vec<String>>, PathBuf)> {
        let (sources, vars) = (Sources::new(), Settings::new());
        let in_folder = |folder: &str| {
            let mut scope =
                Scope::new(self.workspace, &sources, target.map_or(&[], std::slice::from_ref), &vars, folder);
            scope.fixed = self.names()?;
            scope.fixed.extend(names(folder));
            anyhow::Ok((scope.commands(written)?, scope.files))
        };
        let folder = self.folder.join("tools").join(Digest::of_json(&(self.subject.id, in_folder("")?)).short());
        let (commands, files) = in_folder(utf8(&folder)?)?;
        if !folder.exists() {
            let scratch = self.store().cache.scratch_folder()?;
            write_tree(self.store(), &self.store().add_texts(&files)?, &scratch.path().join("new"))?;
            fs_err::create_dir(scratch.path().join("new/tmp"))?;
            // Another run may have got there first, with the same files.
            cache::with_parent(&folder, || fs_err::rename(scratch.path().join("new"), &folder))
                .or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
        }
        Ok((commands, folder))
    }

    /// Builds a helper, once for each root, and says where it is.
    fn tool(&self, name: &str, build: &[Vec<Text>]) -> Result<String> {
        let (commands, folder) =
            self.substituted(build, None, |folder| [("output".to_owned(), format!("{folder}/{name}"))].into())?;
        let _lock = cache::lock(&folder.join("lock"), "building the same helper")?;
        if !folder.join("built").exists() {
            let env = self.environment(&folder, None);
            if let Some((reason, output)) = first_failure(
                commands.iter().map(|words| Command::new(words).folder(&folder).env(&env)),
                BUILD_TIME_LIMIT,
            )? {
                let diagnosis = crate::diagnose::diagnose(output.as_bytes(), None)?;
                bail!(Failure::failed(format!(
                    "the helper `{name}` does not build against this root: {reason}\n{diagnosis}"
                )));
            }
            fs_err::write(folder.join("built"), "")?;
        }
        Ok(format!("{}/{name}", utf8(&folder)?))
    }
}

/// Takes each case that has been built as far as `loaded`.
pub fn load_all(bench: &Bench, plan: &Plan, target: &Target, cases: &mut [Case], task: &Task) -> Result<()> {
    let programs_of = |case: &Case| {
        Vec::from_iter(
            case.command.iter().map(PathBuf::from).filter(|path| path.starts_with(&plan.build) && path.is_file()),
        )
    };
    let mut built: Vec<&mut Case> = cases.iter_mut().filter(|case| case.reached == Level::Built).collect();
    let programs: Vec<Vec<PathBuf>> = built.iter().map(|case| programs_of(case)).collect();
    if programs.iter().all(Vec::is_empty) {
        return Ok(());
    }
    let load = &bench.harness.load;

    let (written, real_target) =
        if target.is_spirv() { (&load.spirv, bench.finalize_for.clone()) } else { (&load.native, target.clone()) };
    let commands = bench
        .harness_commands(written, Some(&real_target))?
        .map(|(commands, _)| commands)
        .filter(|commands| !commands.is_empty());
    if commands.is_none() {
        progress::note(format!("{}: this root cannot load code objects, so tests stop at `built`", plan.label()));
    }
    let loader = Loader { bench, plan, target, commands };
    let findings = task.map(&programs, bench.jobs, |programs| {
        programs.iter().map(|program| loader.examine(program)).collect::<Result<Vec<_>>>()
    });
    for (case, findings) in built.iter_mut().zip(findings) {
        for finding in findings? {
            match finding {
                Finding::NoDeviceCode => continue,
                Finding::Built => {}
                Finding::Loaded => case.reached = Level::Loaded,
                Finding::Failed(reached, failure) => (case.reached, case.failure) = (reached, Some(failure)),
            }
            case.has_device_code = true;
            if case.failure.is_some() {
                break;
            }
        }
    }
    Ok(())
}

#[derive(serde::Serialize, serde::Deserialize)]
enum Finding {
    NoDeviceCode,
    Built,
    Loaded,
    Failed(Level, (String, String)),
}

struct Loader<'a> {
    bench: &'a Bench<'a>,
    plan: &'a Plan,
    target: &'a Target,
    commands: Option<Vec<Vec<String>>>,
}

impl Loader<'_> {
    fn examine(&self, program: &Path) -> Result<Finding> {
        let memory = self
            .plan
            .build
            .join("loaded")
            .join(Digest::of_json(&(program, Stamp::of(program), &self.commands)).short());
        if let Some(finding) = read_json(&memory)? {
            return Ok(finding);
        }
        let finding = self.load(program)?;
        if !matches!(&finding, Finding::Failed(_, failure) if !is_worth_remembering(Some(failure))) {
            write_json(&memory, &finding)?;
        }
        Ok(finding)
    }

    fn load(&self, program: &Path) -> Result<Finding> {
        let unbuilt = |reason: String| Ok(Finding::Failed(Level::None, (reason, String::new())));
        let objects = match offload::code_objects(&fs_err::read(program)?) {
            Ok(objects) if objects.is_empty() => return Ok(Finding::NoDeviceCode),
            Ok(objects) => objects,
            Err(error) => return unbuilt(format!("its fat binary is damaged: {error:#}")),
        };
        let wanted: Vec<&CodeObject> = objects.iter().filter(|object| object.is_for(self.target)).collect();
        if wanted.is_empty() {
            return unbuilt(format!(
                "it holds code for {}, and none for {}",
                offload::targets_of(&objects),
                self.target
            ));
        }
        let Some(commands) = &self.commands else { return Ok(Finding::Built) };
        for object in wanted {
            let scratch = self.bench.store().cache.scratch_folder()?;
            let file = if object.is_spirv() { "object.spv" } else { "object.co" };
            fs_err::write(scratch.path().join(file), &object.bytes)?;
            let command = |words: &Vec<String>| {
                self.plan
                    .command(&Vec::from_iter(words.iter().map(|word| word.replace(OBJECT, file))))
                    .folder(scratch.path())
            };
            if let Some((reason, output)) = first_failure(commands.iter().map(command), LOAD_TIME_LIMIT)? {
                return Ok(Finding::Failed(Level::Built, (format!("its code does not load: {reason}"), output)));
            }
        }
        Ok(Finding::Loaded)
    }
}
