//! The circuits, kernel maps and C that ship inside the binary, and those that a user adds.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, DirEntry};
use kerncast_checkpoint::read_text;
use kerncast_circuit::Library;
use kerncast_embedded::{CIRCUITS, COMMON, KERNELS, RUNTIME};
use kerncast_ir::Model;
use kerncast_registry::{Document, Provider, Registry, format_table};

use crate::cache::Key;

/// How many folders deep a user's files may lie. It also ends a loop of symbolic links.
const MAX_DEPTH: usize = 4;

fn embedded(folder: &Dir, name: &str) -> Vec<Document> {
    let documents = folder.entries().iter().flat_map(|entry| match entry {
        DirEntry::Dir(inner) => embedded(inner, name),
        DirEntry::File(file) => {
            let path = file.path().to_string_lossy();
            vec![Document::new(&path, &format!("{name}/{path}"), String::from_utf8_lossy(file.contents()))]
        }
    });
    documents.collect()
}

fn on_disk(root: &Path, prefix: &str) -> Result<Vec<Document>> {
    let folder = root.join(prefix);
    ensure!(
        prefix.matches('/').count() <= MAX_DEPTH,
        "{}: kernels lie at most {MAX_DEPTH} folders deep",
        folder.display()
    );
    let entries = fs::read_dir(&folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.with_context(|| format!("cannot read the folder {}", folder.display()))?;
    entries.sort();
    let mut documents = Vec::new();
    for entry in entries {
        let name = entry.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with('.') {
            continue;
        } else if entry.is_dir() {
            documents.extend(on_disk(root, &format!("{prefix}{name}/"))?);
        } else if [".toml", ".c", ".h", Document::TRIAL_ENDING].iter().any(|ending| name.ends_with(ending)) {
            documents.push(Document::new(&format!("{prefix}{name}"), &entry.to_string_lossy(), read_text(&entry)?));
        }
    }
    Ok(documents)
}

fn is_c(file: &Document) -> bool {
    file.path.ends_with(".c") || file.path.ends_with(".h")
}

/// The providers whose maps are among these files.
fn mapped_in<'a>(files: &'a [Document], registry: &'a Registry) -> impl Iterator<Item = &'a Provider> {
    let providers = registry.providers().iter().map(Arc::as_ref);
    providers.filter(|provider| files.iter().any(|file| Arc::ptr_eq(&file.text, &provider.document.text)))
}

/// C files that share an include root.
#[derive(Clone)]
pub(crate) struct Tree {
    pub files: Vec<Document>,
    /// Covers this tree and those before it, whose headers it may include.
    pub key: Key,
}

/// The runtime, the built-in kernels, and any kernel folders of the user's.
#[derive(Clone)]
pub struct Sources {
    pub registry: Registry,
    built_in: BTreeSet<String>,
    pub(crate) trees: Vec<Tree>,
}

impl Sources {
    pub fn load(kernel_folders: &[PathBuf]) -> Result<Self> {
        let folders = [embedded(&COMMON, "common"), embedded(&RUNTIME, "runtime"), embedded(&KERNELS, "kernels")];
        let mut layers = vec![[folders.concat(), vec![format_table()]].concat()];
        for folder in kernel_folders {
            let documents = on_disk(folder, "")?;
            ensure!(
                documents.iter().any(|file| file.path.ends_with(".toml")),
                "{} holds no kernel map",
                folder.display()
            );
            for file in documents.iter().filter(|file| is_c(file)) {
                let twin = layers.iter().flatten().find(|other| other.path == file.path);
                ensure!(
                    twin.is_none(),
                    "{} has the same path as {}; rename it",
                    file.origin,
                    twin.map_or("", |twin| &twin.origin)
                );
            }
            layers.push(documents);
        }
        let registry = Registry::load(&layers.concat())?;
        let built_in = mapped_in(&layers[0], &registry).map(|provider| provider.id().into()).collect();
        let mut key = Key::default();
        let trees = layers.into_iter().map(|mut files| {
            let generated = mapped_in(&files, &registry).flat_map(Provider::generated_sources);
            let generated: BTreeMap<String, Document> = generated.map(|file| (file.path.clone(), file)).collect();
            files.retain(is_c);
            files.extend(generated.into_values());
            key = files.iter().fold(key.clone(), |key, file| key.with(&file.path).with(&file.origin).with(&*file.text));
            Tree { files, key: key.clone() }
        });
        let trees = trees.collect();
        Ok(Self { registry, built_in, trees })
    }

    pub fn is_built_in(&self, provider: &Provider) -> bool {
        self.built_in.contains(provider.id())
    }

    pub(crate) fn text_of(&self, path: &str) -> Option<&str> {
        self.trees.iter().flat_map(|tree| &tree.files).find(|file| file.path == path).map(|file| &*file.text)
    }

    /// These C files by path, with all that they and the file `generated` include.
    pub(crate) fn with_includes<'a>(
        &self,
        paths: impl Iterator<Item = &'a str>,
        generated: &str,
    ) -> BTreeMap<String, &str> {
        let included = |path: &str, text: &str| -> Vec<String> {
            let names = text
                .lines()
                .filter_map(|line| line.trim().strip_prefix("#include")?.trim().get(1..)?.split(['"', '>']).next());
            let beside = |name: &str| {
                let mut parts = Vec::from_iter(path.split('/'));
                parts.pop();
                name.split('/').for_each(|part| {
                    if part == ".." {
                        parts.pop();
                    } else {
                        parts.push(part)
                    }
                });
                parts.join("/")
            };
            names
                .filter_map(|name| {
                    [beside(name), name.to_owned()].into_iter().find(|path| self.text_of(path).is_some())
                })
                .collect()
        };
        let (mut found, mut pending) = (BTreeMap::new(), included("", generated));
        pending.extend(paths.map(String::from));
        while let Some(path) = pending.pop() {
            if let Some(text) = self.text_of(&path).filter(|_| !found.contains_key(&path)) {
                pending.extend(included(&path, text));
                found.insert(path, text);
            }
        }
        found
    }

    /// A template for exported projects.
    pub(crate) fn standalone(name: &str) -> &'static str {
        Self::runtime_file(&format!("standalone/{name}"))
    }

    pub(crate) fn runtime_file(path: &str) -> &'static str {
        RUNTIME.get_file(path).and_then(|file| file.contents_utf8()).expect("it is built in")
    }

    /// Tells apart builds of one version that have other circuits or C.
    pub(crate) fn built_in_hash() -> String {
        let files = [&CIRCUITS, &COMMON, &KERNELS, &RUNTIME].into_iter().flat_map(|folder| embedded(folder, ""));
        files.fold(Key::default(), |key, file| key.with(&file.path).with(&*file.text)).name()
    }

    /// The runtime's C files that a model needs.
    pub fn runtime(model: &Model) -> impl Iterator<Item = &'static str> {
        let for_images = model.vision.iter().flat_map(|_| ["media/image.c", "media/resize.c"]);
        let for_speech = model.speech.iter().flat_map(|_| ["media/decoding.c", "media/speech.c"]);
        let always = RUNTIME.files().filter_map(|file| file.path().to_str()).filter(|path| path.ends_with(".c"));
        always.chain(for_images).chain(for_speech)
    }
}

/// The built-in circuits, with the user's file and its folder. Also gives that file's path in there.
pub(crate) fn circuits(own: Option<&Path>) -> Result<(Library, Option<String>)> {
    let files = embedded(&CIRCUITS, "circuits").into_iter().map(|file| (file.path, file.text.to_string()));
    let mut library = Library { files: files.collect(), ..Library::default() };
    let Some(own) = own else { return Ok((library, None)) };
    let name = format!("./{}", own.file_name().unwrap_or_default().to_string_lossy());
    library.files.insert(name.clone(), read_text(own)?);
    library.folder = own.parent().map(Path::to_owned);
    Ok((library, Some(name)))
}
