//! Parses and freezes circuit files, within limits.

use std::{cell::RefCell, collections::HashMap};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use starlark::{
    environment::{FrozenModule, Globals, GlobalsBuilder, LibraryExtension, Module},
    eval::{Evaluator, ReturnFileLoader},
    syntax::{AstModule, Dialect},
    values::FrozenHeapName,
};

use crate::{Library, builtins, library::is_shared};

/// Calls and loop iterations in one evaluation.
const MAX_STEPS: u64 = 20_000_000;
const MAX_HEAP_BYTES: usize = 512 << 20;

pub struct Loader<'a> {
    library: &'a Library,
    numerics: String,
    globals: Globals,
    /// `None` while a module is being loaded.
    modules: RefCell<HashMap<String, Option<FrozenModule>>>,
    own_source: RefCell<String>,
}

impl<'a> Loader<'a> {
    pub fn new(library: &'a Library, numerics: &str, kv: Option<&str>) -> Result<Self> {
        let profiles = library.files.keys().filter_map(|path| path.strip_prefix("numerics/")?.strip_suffix(".star"));
        let profiles: Vec<&str> = profiles.collect();
        ensure!(
            profiles.contains(&numerics),
            "unknown numerics profile {numerics:?}; there are: {}",
            profiles.join(", ")
        );
        let mut globals = GlobalsBuilder::extended_by(&[LibraryExtension::StructType]).with(builtins::builtins);
        globals.set("REQUESTED_KV", kv.unwrap_or_default());
        let globals = globals.build();
        let numerics = format!("numerics/{numerics}.star");
        Ok(Self { library, numerics, globals, modules: RefCell::default(), own_source: RefCell::default() })
    }

    /// For what the families list, which no profile changes.
    pub fn for_lists(library: &'a Library) -> Result<Self> {
        Self::new(library, "portable", None)
    }

    /// The text of the user's own files, of those loaded so far.
    pub fn own_source(&self) -> String {
        self.own_source.borrow().clone()
    }

    pub fn module(&self, path: &str) -> Result<FrozenModule> {
        let path = if path == "@numerics" { &self.numerics } else { path };
        match self.modules.borrow().get(path) {
            Some(Some(module)) => return Ok(module.clone()),
            Some(None) => bail!("{path} loads itself"),
            None => {}
        }
        self.modules.borrow_mut().insert(path.to_owned(), None);
        let module = self.evaluate(path)?;
        self.modules.borrow_mut().insert(path.to_owned(), Some(module.clone()));
        Ok(module)
    }

    fn evaluate(&self, path: &str) -> Result<FrozenModule> {
        let beside = path.strip_prefix("./").filter(|name| name.ends_with(".star") && !name.contains('/'));
        let text = match (self.library.files.get(path), &self.library.folder, beside) {
            (Some(text), ..) => text.clone(),
            (None, Some(folder), Some(name)) => kerncast_checkpoint::read_text(folder.join(name))?,
            _ => bail!("there is no circuit file {path:?}; a file beside your circuit is \"./NAME.star\""),
        };
        if path.starts_with("./") {
            self.own_source.borrow_mut().push_str(&text);
        }
        let ast = AstModule::parse(path, text, &Dialect::Standard).map_err(explain)?;
        let loads = ast.loads().into_iter().map(|load| {
            let module = self.module(load.module_id).with_context(|| load.span.to_string())?;
            Ok((load.module_id.to_owned(), module))
        });
        let loads: Vec<(String, FrozenModule)> = loads.collect::<Result<_>>()?;
        let modules = loads.iter().map(|(path, module)| (path.as_str(), module)).collect();
        let loader = ReturnFileLoader { modules: &modules };
        Module::with_temp_heap(|module| {
            {
                let mut evaluator = evaluator(&module)?;
                evaluator.set_loader(&loader);
                evaluator.eval_module(ast, &self.globals).map_err(explain)?;
            }
            Ok(module.freeze_named(FrozenHeapName::User(Box::new(path.to_owned())))?)
        })
    }
}

pub fn evaluator<'v, 'a, 'e>(module: &'a Module<'v>) -> Result<Evaluator<'v, 'a, 'e>> {
    let mut evaluator = Evaluator::new(module);
    evaluator.set_max_tick_count(MAX_STEPS)?;
    evaluator.set_max_heap_size(MAX_HEAP_BYTES)?;
    Ok(evaluator)
}

/// One line: the cause, and the innermost place in the family's own file.
pub fn explain(error: starlark::Error) -> Error {
    let callers = error.call_stack().frames.iter().rev().filter_map(|frame| frame.location.as_ref());
    let mut places = error.span().into_iter().chain(callers);
    let place = places.find(|span| !is_shared(span.filename())).or(error.span());
    let place = place.map(|span| format!(" ({}:{})", span.filename(), span.resolve_span().begin.line + 1));
    let cause = match error.kind() {
        starlark::ErrorKind::Fail(cause) | starlark::ErrorKind::Native(cause) => format!("{cause:#}"),
        _ => error.without_diagnostic().to_string(),
    };
    anyhow!("{}{}", cause.trim(), place.unwrap_or_default())
}
