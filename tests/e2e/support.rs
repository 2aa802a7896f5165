//! Runs the binary and reads what it writes.

use std::{
    ffi::OsStr,
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use kerncast_engine::{Cache, Compilation, Model, Options, Toolchain, missing_feature};
use kerncast_registry::Target;

/// Every test builds with warnings as errors, and with the same words, so that they share their objects.
pub const CC: &str = "cc -Wall -Wextra -Werror";
/// This one also takes the loops for one way of reading memory and for pairs of BF16, so that they run on any CPU.
pub const CLANG: &str = "clang -Wall -Wextra -Werror -DKC_READING=KC_READ_STREAMS -DKC_IMITATE_BF16_DOT";
pub const NEON_CC: &str = "aarch64-linux-gnu-gcc -static -Wall -Wextra -Werror";
pub const NEON_RUNNER: &str = "qemu-aarch64 -cpu neoverse-n1";

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn data(name: &str) -> PathBuf {
    repository().join("tests/data").join(name)
}

pub fn scratch() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}

pub fn shared_cache() -> Cache {
    Cache::at(&scratch().join("cache")).unwrap()
}

/// Those that have vectors of their own. `matrix_instructions` has the others.
pub fn runnable_targets() -> Vec<Target> {
    Target::ALL.into_iter().filter(|&target| target == target.base() && missing_feature(target).is_none()).collect()
}

pub fn load(path: &Path, options: &Options) -> Model {
    let toolchain = Toolchain::new(CC, options.target).unwrap();
    Model::build(Compilation::new(path, options).unwrap(), &shared_cache(), toolchain).unwrap()
}

pub struct Run(pub Command);

/// `words` are split at spaces; add paths and free text with [`Run::arg`].
pub fn kerncast(words: &str) -> Run {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kerncast"));
    command.env("KERNCAST_CACHE", shared_cache().root()).env("CC", CC).stdin(Stdio::null());
    Run(command).words(words)
}

impl Run {
    pub fn words(mut self, words: &str) -> Self {
        self.0.args(words.split_whitespace());
        self
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.0.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn stdin(mut self, text: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text.as_ref()).unwrap();
        std::io::Seek::rewind(&mut file).unwrap();
        self.0.stdin(file);
        self
    }

    pub fn exits(mut self, code: i32) -> (String, String) {
        let Output { status, stdout, stderr } = self.0.output().unwrap();
        let (stdout, stderr) = (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap());
        assert_eq!(status.code(), Some(code), "{:?}\n{stderr}", self.0);
        (stdout, stderr)
    }

    pub fn both(self) -> (String, String) {
        self.exits(0)
    }

    pub fn stdout(self) -> String {
        self.exits(0).0
    }

    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.stdout()).unwrap()
    }

    /// Exits 1 with nothing on stdout, and says each of `parts`.
    #[track_caller]
    pub fn fails(self, parts: &[&str]) {
        let (stdout, stderr) = self.exits(1);
        assert!(stdout.is_empty() && parts.iter().all(|part| stderr.contains(part)), "wanted {parts:?} in: {stderr}");
    }

    pub fn exits_with_usage(self) {
        self.exits(2);
    }

    /// Adds the tokens and the output to a `logits` command.
    pub fn with_tokens(self, tokens: &str, folder: &Path) -> Self {
        fs::write(folder.join("tokens.json"), tokens).unwrap();
        self.arg("--tokens").arg(folder.join("tokens.json")).arg("-o").arg(folder.join("logits.npy"))
    }

    pub fn logits(self, tokens: &[u32]) -> Vec<f32> {
        let folder = tempfile::tempdir().unwrap();
        self.with_tokens(&format!("{tokens:?}"), folder.path()).stdout();
        let file = fs::read(folder.path().join("logits.npy")).unwrap();
        let (header, data) = file.split_at(10 + usize::from(u16::from_le_bytes([file[8], file[9]])));
        let shape = format!("'shape': ({}, {})", tokens.len(), data.len() / 4 / tokens.len());
        assert!(header.len() % 64 == 0 && header.ends_with(b"\n") && String::from_utf8_lossy(header).contains(&shape));
        floats(data)
    }
}

pub fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

pub fn same_bits(left: &[f32], right: &[f32]) -> bool {
    !left.is_empty() && bytemuck::cast_slice::<_, u32>(left) == bytemuck::cast_slice::<_, u32>(right)
}

pub fn log_softmax(logits: &[f32]) -> Vec<f64> {
    let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
    logits.iter().map(|&logit| f64::from(logit) - total.ln()).collect()
}
