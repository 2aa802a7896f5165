//! The variables that the hub's own clients follow.

use std::{env, fs, path::PathBuf};

const PUBLIC_HUB: &str = "https://huggingface.co";

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| matches!(value.to_ascii_lowercase().as_str(), "1" | "true" | "yes" | "on"))
}

fn user_home() -> PathBuf {
    env::home_dir().unwrap_or_default()
}

/// No shell has expanded a `~` that comes from a service's or a container's settings.
fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    Some(path.strip_prefix("~").map_or_else(|_| path.clone(), |rest| user_home().join(rest)))
}

fn home() -> PathBuf {
    let caches = || path("XDG_CACHE_HOME").unwrap_or_else(|| user_home().join(".cache"));
    path("HF_HOME").unwrap_or_else(|| caches().join("huggingface"))
}

pub fn cache() -> PathBuf {
    path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| home().join("hub"))
}

pub fn endpoint() -> String {
    variable("HF_ENDPOINT").unwrap_or_else(|| PUBLIC_HUB.to_owned())
}

pub fn is_offline() -> bool {
    is_on("HF_HUB_OFFLINE")
}

/// `HF_TOKEN`, or else that of the last login.
pub fn token() -> Option<String> {
    let of_login = || fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or_else(|| home().join("token"))).ok();
    let token = variable("HF_TOKEN").or_else(of_login)?.trim().to_owned();
    (!token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")).then_some(token)
}
