//! Lays out the package as its wheel would, around the module that Cargo has built, and runs the tests beside this file.

use std::{env, fs, path::Path, process::Command};

#[test]
#[ignore = "needs Python with pytest, numpy and ziglang, and downloads real models"]
fn the_package_works_with_no_system_compiler() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let package = scratch.join("site-packages/kerncast");
    fs::remove_dir_all(&package).ok();
    fs::create_dir_all(&package).unwrap();
    for file in fs::read_dir(repository.join("python/kerncast")).unwrap().map(Result::unwrap) {
        if file.file_type().unwrap().is_file() {
            fs::copy(file.path(), package.join(file.file_name())).unwrap();
        }
    }
    let module = format!("{}kerncast_python{}", env::consts::DLL_PREFIX, env::consts::DLL_SUFFIX);
    fs::copy(env::current_exe().unwrap().with_file_name(module), package.join("_native.abi3.so")).unwrap();

    let mut pytest = Command::new("python3");
    pytest
        .args(["-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--durations=5"])
        .arg(repository.join("tests/python"));
    pytest.env("PYTHONPATH", package.parent().unwrap()).env("KERNCAST_CACHE", scratch.join("cache"));
    assert!(pytest.env("ZIG_GLOBAL_CACHE_DIR", scratch.join("zig")).env_remove("CC").status().unwrap().success());
}
