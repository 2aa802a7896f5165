//! Builds generated C, with the kernels and the runtime that it needs, into the cache.

use std::{collections::BTreeSet, env::consts::EXE_SUFFIX, path::Path, sync::Mutex};

use anyhow::{Context, Result};
use kerncast_compiler::{Lowered, Program, emit, includes};
use kerncast_registry::Provider;

use crate::{
    Cache, Pinned, Sources, Toolchain,
    cache::{self, Key},
};

const PRELUDE: &str = if cfg!(windows) { "#include <system/mingw.h>\n" } else { "" };

pub struct Builder<'a> {
    pub cache: &'a Cache,
    pub toolchain: &'a Toolchain,
    pub sources: &'a Sources,
    /// Told how many C files are done, and of how many, while there is something to build.
    pub progress: &'a (dyn Fn(usize, usize) + Sync),
}

/// One run of the compiler.
struct Unit {
    name: String,
    text: String,
    /// How many source trees it can include from.
    trees: usize,
    optimisation: &'static str,
}

/// Makes the compiler's messages name the place that a person would edit.
fn line_directive(line: usize, origin: &str) -> String {
    format!("#line {line} \"{}\"\n", origin.replace(|c: char| c.is_control() || "\"\\?".contains(c), "_"))
}

impl Builder<'_> {
    /// Runs `check`, unless it has passed on this machine for this very provider, these C files and this compiler.
    pub fn check_once(&self, provider: &Provider, check: impl FnOnce() -> Result<()>) -> Result<()> {
        let code = &self.sources.trees[self.sources.trees.len() - 1].key;
        let machine = sysinfo::System::host_name();
        let subject = format!("{} {machine:?} {provider:?}", env!("CARGO_PKG_VERSION"));
        let key = code.with(self.toolchain.identity()).with(subject);
        self.cache.entry("checks", &key, |_| check()).map(drop)
    }

    /// A shared library of the model.
    pub fn library(&self, lowered: &Lowered, program: &Program) -> Result<Pinned> {
        self.link(self.units(lowered, program, ""), &["-shared"], if cfg!(windows) { "model.dll" } else { "model" })
    }

    /// A program from `main`, which stands in for the runtime's file `replaced`.
    pub fn executable(&self, lowered: &Lowered, program: &Program, main: &str, replaced: &str) -> Result<Pinned> {
        let mut units = self.units(lowered, program, replaced);
        units.push(Unit { name: "main.c".into(), text: main.into(), trees: 1, optimisation: "-O1" });
        self.link(units, &[], &format!("model{EXE_SUFFIX}"))
    }

    fn units(&self, lowered: &Lowered, program: &Program, replaced: &str) -> Vec<Unit> {
        let trees = &self.sources.trees;
        let kernels: BTreeSet<String> = program.providers.iter().flat_map(|provider| provider.sources()).collect();
        let runtime = Sources::runtime(&lowered.model).filter(|name| *name != replaced).map(String::from);
        let files = kernels.into_iter().chain(runtime).map(|name| {
            let tree = trees.iter().position(|tree| tree.files.iter().any(|file| file.path == name));
            // Every map that names the file declares its function first, so the compiler compares the two.
            let providers = self.sources.registry.providers().iter();
            let providers: Vec<_> =
                providers.filter(|provider| provider.sources().any(|source| source == name)).cloned().collect();
            let declared = providers.iter().map(|provider| {
                let map = &provider.document;
                format!("{}{}\n", line_directive(map.line_of("impl.symbol"), &map.origin), provider.declaration())
            });
            let text = format!("{}{}#include <{name}>\n", includes(&providers), declared.collect::<String>());
            Unit { text, name, trees: tree.expect("the registry checks sources") + 1, optimisation: "-O2" }
        });
        let model =
            Unit { name: "model.c".into(), text: emit(lowered, program), trees: trees.len(), optimisation: "-O1" };
        [model].into_iter().chain(files).collect()
    }

    fn key(&self, unit: &Unit) -> Key {
        self.key_with(self.sources.trees[unit.trees - 1].key.clone(), unit)
    }

    fn key_with(&self, sources: Key, unit: &Unit) -> Key {
        sources.with(self.toolchain.identity()).with(unit.optimisation).with(&unit.text)
    }

    /// A built-in unit's covers only what it includes, so that its object outlives a change elsewhere. That takes longer
    /// to find, and a user's file may name its includes by macros.
    fn object_key(&self, unit: &Unit) -> Key {
        if unit.trees > 1 {
            return self.key(unit);
        }
        let included = self.sources.with_includes(std::iter::empty(), &(PRELUDE.to_owned() + &unit.text));
        self.key_with(included.iter().fold(Key::default(), |key, (path, text)| key.with(path).with(text)), unit)
    }

    fn link(&self, units: Vec<Unit>, flags: &[&str], file: &str) -> Result<Pinned> {
        let key = units.iter().fold(Key::default().with(flags.concat()), |key, unit| key.with(self.key(unit).name()));
        let folder = self.cache.entry("programs", &key, |folder| {
            let objects = self.compile_all(&units)?;
            cache::write(&folder.join("model.c"), &units[0].text)?;
            let objects = objects.iter().map(|object| object.as_os_str());
            let linked =
                self.toolchain.run(|cc| cc.args(flags).args(objects).arg("-lm").arg("-o").arg(folder.join(file)));
            linked.with_context(|| format!("cannot link the model in {}", folder.display()))
        })?;
        Ok(folder.into_file(file))
    }

    fn compile_all(&self, units: &[Unit]) -> Result<Vec<Pinned>> {
        let roots: Vec<Pinned> =
            (0..self.sources.trees.len()).map(|tree| self.include_root(tree)).collect::<Result<_>>()?;
        let (queue, objects) = (Mutex::new(units.iter().enumerate()), Mutex::new(Vec::new()));
        let work = || -> Result<()> {
            loop {
                let Some((index, unit)) = queue.lock().expect("no worker panics").next() else { return Ok(()) };
                let object = self.compile(unit, &roots[..unit.trees])?;
                let mut objects = objects.lock().expect("no worker panics");
                objects.push((index, object));
                (self.progress)(objects.len(), units.len());
            }
        };
        (self.progress)(0, units.len());
        // Plain threads: a work-stealing pool could start a unit whose lock its own thread already holds.
        std::thread::scope(|scope| {
            let workers = std::thread::available_parallelism().map_or(1, usize::from).min(units.len());
            let workers: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
            workers.into_iter().try_for_each(|worker| worker.join().expect("no worker panics"))
        })?;
        let mut objects = objects.into_inner().expect("no worker panics");
        objects.sort_by_key(|(index, _)| *index);
        Ok(objects.into_iter().map(|(_, object)| object).collect())
    }

    fn include_root(&self, tree: usize) -> Result<Pinned> {
        let tree = &self.sources.trees[tree];
        self.cache.entry("sources", &tree.key, |folder| {
            tree.files.iter().try_for_each(|file| {
                cache::write(&folder.join(&file.path), line_directive(1, &file.origin) + &file.text)
            })
        })
    }

    fn compile(&self, unit: &Unit, roots: &[Pinned]) -> Result<Pinned> {
        let folder = self.cache.entry("objects", &self.object_key(unit), |folder: &Path| {
            cache::write(&folder.join("unit.c"), PRELUDE.to_owned() + &unit.text)?;
            let includes = roots.iter().flat_map(|root| [Path::new("-I"), &**root]);
            let compiled = self.toolchain.run(|cc| {
                cc.arg(unit.optimisation)
                    .args(includes)
                    .arg("-c")
                    .arg(folder.join("unit.c"))
                    .arg("-o")
                    .arg(folder.join("unit.o"))
            });
            compiled.with_context(|| format!("cannot compile {}", unit.name))
        })?;
        Ok(folder.into_file("unit.o"))
    }
}
