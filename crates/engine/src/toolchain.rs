//! The C compiler.

use std::{ffi::OsString, path::Path, process::Command, sync::OnceLock};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kerncast_registry::Target;

use crate::missing_feature;

/// After any flags in `CC`, so that these win.
pub(crate) const FLAGS: [&str; 10] = [
    "-std=c11",
    "-D_DEFAULT_SOURCE",
    "-D_DARWIN_C_SOURCE",
    "-O2",
    "-fno-fast-math",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fvisibility=hidden",
    "-fPIC",
    "-pthread",
];

/// AMX needs none of its own, since its instructions are written as assembly.
pub(crate) fn target_flags(target: Target) -> Vec<String> {
    let base = target.base();
    let mut flags = vec![format!("-DKC_TARGET_{}", base.name().to_uppercase())];
    match base {
        Target::Neon => flags.push(format!("-march=armv8.2-a+{}", arm_extensions(target))),
        _ => flags.extend(base.features().iter().map(|feature| format!("-m{feature}"))),
    }
    flags
}

/// All but NEON itself.
fn arm_extensions(target: Target) -> String {
    target.features()[1..].join("+")
}

/// `zig cc` would build for this very CPU, and with debug information. It also has its own words for Arm's features.
fn zig_flags(target: Target) -> Vec<String> {
    let mut flags = target_flags(target);
    match target.base() {
        Target::Neon => flags[1] = format!("-mcpu=baseline+v8_2a+{}", arm_extensions(target)),
        _ => flags.insert(1, "-mcpu=baseline".into()),
    }
    flags.push("-g0".into());
    flags
}

static DEFAULT_COMPILER: OnceLock<Vec<OsString>> = OnceLock::new();

#[derive(Clone, Debug)]
pub struct Toolchain {
    /// The program and any arguments of its own.
    words: Vec<OsString>,
    pub version: String,
    pub flags: Vec<String>,
}

impl Toolchain {
    /// For a package that brings its own compiler: the program and its arguments, in place of `cc`. The first call counts.
    pub fn set_default_compiler(words: Vec<OsString>) {
        DEFAULT_COMPILER.get_or_init(|| words);
    }

    /// The compiler that `CC` names, or the default one, for a target that this CPU runs.
    pub fn for_this_cpu(target: Target) -> Result<Self> {
        if let Some(feature) = missing_feature(target) {
            bail!("this CPU cannot run the target {target}: it lacks {feature}");
        }
        match std::env::var("CC").ok().filter(|command| !command.trim().is_empty()) {
            Some(command) => Self::new(&command, target),
            None => Self::of_words(DEFAULT_COMPILER.get().cloned().unwrap_or(vec!["cc".into()]), target),
        }
    }

    /// `command` is a path, or words as Make would split them.
    pub fn new(command: &str, target: Target) -> Result<Self> {
        let words = if Path::new(command).is_file() { vec![command] } else { command.split_whitespace().collect() };
        Self::of_words(words.into_iter().map(OsString::from).collect(), target)
    }

    fn of_words(words: Vec<OsString>, target: Target) -> Result<Self> {
        ensure!(!words.is_empty(), "the C compiler's name is empty");
        let command = words.join(" ".as_ref());
        let is_zig =
            words.iter().filter_map(|word| Path::new(word).file_stem()).any(|name| name == "zig" || name == "ziglang");
        let flags =
            [FLAGS.map(String::from).into(), if is_zig { zig_flags(target) } else { target_flags(target) }].concat();
        let mut toolchain = Self { words, version: String::new(), flags };
        // Without -E, zig for macOS would write an empty a.o in the working folder.
        let asking = ["--version"].into_iter().chain(is_zig.then_some("-E"));
        let version = Command::new(&toolchain.words[0]).args(&toolchain.words[1..]).args(asking).output();
        let version = version.map_err(anyhow::Error::from).and_then(|output| {
            output.status.success().then_some(output.stdout).ok_or_else(|| anyhow!("--version failed"))
        });
        toolchain.version = String::from_utf8_lossy(&version.with_context(|| {
            format!(
                "kerncast needs a C compiler. Install gcc or clang (`apt install gcc`, `dnf install gcc`, \
                 `xcode-select --install`, or MinGW's on Windows), or set CC to one. Running {command:?} failed"
            )
        })?)
        .lines()
        .next()
        .unwrap_or_default()
        .to_owned();
        toolchain.adapt_flags(target);
        Ok(toolchain)
    }

    /// As the Makefile of an exported project does, which says why.
    fn adapt_flags(&mut self, target: Target) {
        let is_gcc = !self.version.contains("clang");
        if is_gcc && target.base() == Target::Neon {
            self.flags.push("-fno-schedule-insns".into());
        }
        if cfg!(windows) {
            self.flags.retain(|flag| !["-fPIC", "-pthread", "-fvisibility=hidden"].contains(&flag.as_str()));
            if is_gcc {
                self.flags.extend(["-static-libgcc", "-Wa,-muse-unaligned-vector-move"].map(String::from));
            }
        }
    }

    pub(crate) fn identity(&self) -> String {
        format!("{self:?} {}", std::env::consts::ARCH)
    }

    pub(crate) fn run(&self, add_arguments: impl FnOnce(&mut Command) -> &mut Command) -> Result<()> {
        let mut command = Command::new(&self.words[0]);
        let output = add_arguments(command.args(&self.words[1..]).args(&self.flags)).output()?;
        let messages = String::from_utf8_lossy(&output.stderr);
        let shown: Vec<&str> = messages.lines().take(30).collect();
        ensure!(output.status.success(), "{} failed ({}):\n{}", self.version, output.status, shown.join("\n"));
        Ok(())
    }
}
