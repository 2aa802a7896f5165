//! Cross-compiles and links the C for macOS. Nothing here runs it.

use std::{fs, path::Path};

use kerncast_engine::{Builder, Compilation, Options, Toolchain};
use kerncast_registry::Target;

use crate::{
    embeddings::Embedding,
    encoded::Encoded,
    export::make,
    support::{kerncast, scratch, shared_cache},
    tiny::Tiny,
};

struct Mac {
    architecture: &'static str,
    target: Target,
    /// As a Mach-O header has it.
    cpu_type: u32,
}

const MACS: [Mac; 2] = [
    Mac { architecture: "aarch64", target: Target::I8mm, cpu_type: 0x0100_000c },
    Mac { architecture: "x86_64", target: Target::Amx, cpu_type: 0x0100_0007 },
];

impl Mac {
    fn compiler(&self) -> String {
        format!("python3 -m ziglang cc -target {}-macos -Wall -Wextra -Werror", self.architecture)
    }

    fn check_binary(&self, path: &Path) {
        let bytes = fs::read(path).unwrap();
        assert_eq!(bytes[..8], [0xfeed_facf, self.cpu_type].map(u32::to_le_bytes).concat(), "{}", path.display());
    }
}

#[test]
#[ignore = "needs Python with ziglang"]
fn every_kernel_links_with_the_runtime() {
    for mac in MACS {
        let options = Options { target: mac.target, ..Options::default() };
        let Compilation { sources, lowered, program, .. } =
            &mut Compilation::new(&Tiny::new("qwen3").path(), &options).unwrap();
        let is_called = |id: &str| program.providers.iter().any(|called| called.id() == id);
        let others =
            sources.registry.providers().iter().filter(|each| each.serves(mac.target) && !is_called(each.id()));
        program.providers.extend(Vec::from_iter(others.cloned()));
        assert!(program.providers.len() >= 100);
        let toolchain = &Toolchain::new(&mac.compiler(), mac.target).unwrap();
        assert!(!Path::new("a.o").exists(), "asking for the compiler's version has left a file");
        let builder = Builder { cache: &shared_cache(), toolchain, sources, progress: &|_, _| {} };
        mac.check_binary(&builder.library(lowered, program).unwrap());
    }
}

/// Builds some goals of a model's project. Its folder is always the same, since zig caches by path.
fn build_exported(name: &str, model: &Path, goals: &str) {
    let project = scratch().join(format!("macos-{name}"));
    for mac in MACS {
        fs::remove_dir_all(&project).ok();
        kerncast("compile --quant q8_0").arg(model).arg("-o").arg(&project).stdout();
        make(&project, &mac.compiler(), "scalar", goals);
        goals.split_whitespace().for_each(|goal| mac.check_binary(&project.join(goal)));
    }
}

#[test]
#[ignore = "needs make, and Python with ziglang"]
fn exported_projects_build() {
    build_exported("images", &Encoded::new("idefics3").path(), "run libmodel.dylib");
    // Of the other kinds, only what they add.
    let speech = "build/once/standalone/speech_main.o build/once/standalone/transcribe.o \
                  build/scalar/media/speech.o build/scalar/media/decoding.o";
    build_exported("speech", &Encoded::new("whisper").path(), speech);
    let embedding = "build/once/standalone/embed_main.o build/once/standalone/embedding.o";
    build_exported("embedding", &Embedding::new("bert_max_dense").path(), embedding);
}
