//! Every map in `kernels/` is tested here, with no test of its own.

use std::path::Path;

use kerncast_conformance::Bench;
use kerncast_engine::{Cache, Sources, missing_feature};
use kerncast_registry::Target;

const STRICT: &str = "-Wall -Wextra -Werror";

fn check_all(target: Target, compiler: &str, runner: &str) {
    let cache = Cache::at(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")).unwrap();
    let bench = Bench::new(cache, target, &format!("{compiler} {STRICT}"), runner).unwrap();
    let sources = Sources::load(&[]).unwrap();
    let providers = sources.registry.providers();
    let results = providers.iter().map(|provider| bench.check_provider(&sources, provider));
    let failures: Vec<String> = results.filter_map(|result| Some(format!("{:#}", result.err()?))).collect();
    assert!(providers.len() >= 40 && failures.is_empty(), "{}", failures.join("\n"));
    println!("{} providers match their contracts on {target} with {compiler}", providers.len());
}

fn check_targets_of_this_cpu(compiler: &str) {
    std::thread::scope(|scope| {
        for target in Target::ALL {
            match missing_feature(target) {
                None => drop(scope.spawn(move || check_all(target, compiler, ""))),
                Some(feature) => println!("{target} was not run: this CPU lacks {feature}"),
            }
        }
    });
}

#[test]
fn providers_match_their_contracts() {
    check_targets_of_this_cpu("cc");
}

#[test]
#[ignore = "needs clang"]
fn providers_match_their_contracts_with_clang() {
    check_targets_of_this_cpu("clang");
}

#[test]
#[ignore = "needs aarch64-linux-gnu-gcc and qemu-aarch64"]
fn providers_match_their_contracts_on_emulated_neon() {
    check_all(Target::Neon, "aarch64-linux-gnu-gcc -static", "qemu-aarch64 -cpu neoverse-n1");
}
