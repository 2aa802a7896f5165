use std::{env, process::ExitCode};

fn main() -> anyhow::Result<ExitCode> {
    // On Linux that holds even after an upgrade has replaced its file.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { env::current_exe()? };
    Ok(kerncast_cli::main(vec![program.into()], env::args_os().skip(1)).into())
}
