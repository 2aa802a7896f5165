//! Follows the walk-throughs in `docs/`, in a folder outside the repository.
//!
//! A code block whose fence names a file is saved there. An `sh` block is run, and must print each line of a `text`
//! block that follows it.

use std::{fs, path::Path, process::Command};

use crate::{
    support::{CC, data, repository, shared_cache},
    tiny::Tiny,
};

/// Gives the number of blocks of output that it checked.
fn follow(page: &str, tiny: &Tiny) -> usize {
    let (page, folder) = (fs::read_to_string(repository().join("docs").join(page)).unwrap(), tiny.folder.path());
    let binaries = Path::new(env!("CARGO_BIN_EXE_kerncast")).parent().unwrap();
    let (mut printed, mut checked) = (String::new(), 0);
    for (fence, body) in page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()) {
        match fence.split_whitespace().collect::<Vec<_>>()[..] {
            [_, file] => {
                fs::create_dir_all(folder.join(file).parent().unwrap()).unwrap();
                fs::write(folder.join(file), body).unwrap();
            }
            ["sh"] => {
                let output = Command::new("sh")
                    .args(["-ec", body])
                    .current_dir(folder)
                    .env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()))
                    .envs([("MODEL", &*tiny.path()), ("KERNCAST_CACHE", shared_cache().root()), ("CC", Path::new(CC))])
                    .output()
                    .unwrap();
                printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
                assert!(output.status.success(), "{body}{printed}");
            }
            ["text"] => {
                let mut parts = body.lines().flat_map(|line| line.split("...")).map(str::trim);
                assert!(parts.all(|part| printed.contains(part)), "wanted\n{body}in\n{printed}");
                checked += 1;
            }
            _ => {}
        }
    }
    checked
}

#[test]
fn a_kernel_goes_from_candidate_to_selected_by_an_edit_to_its_map() {
    assert_eq!(follow("adding-a-kernel.md", &Tiny::new("llama_odd")), 4);
}

#[test]
fn a_family_is_one_circuit_file() {
    let tiny = Tiny::new("olmo2");
    fs::copy(data("olmo2.dump.safetensors"), tiny.folder.path().join("reference.safetensors")).unwrap();
    assert_eq!(follow("adding-a-family.md", &tiny), 3);
    let options = format!("--circuit {}", tiny.folder.path().join("olmo2.star").display());
    assert!(tiny.relative_error(&tiny.path(), &options) < crate::oracle::TOLERANCE);
}
