//! The chat page: the files of `page/`, built into the program.

use axum::{Router, http::header, routing::get};
use include_dir::{Dir, File, include_dir};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/page");

const INDEX: &str = "index.html";
const PREFIX: &str = "/page/";
/// The page loads its own files and calls its own server. With Trusted Types, no string can become HTML or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";
const MEDIA_TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".svg", "image/svg+xml"),
];

/// Whether the path is that of a file which the page loads. Such files hold no secret, and a browser sends no key.
pub fn is_asset(path: &str) -> bool {
    path.strip_prefix(PREFIX).is_some_and(|name| FILES.get_file(name).is_some())
}

fn files(folder: &'static Dir) -> Vec<&'static File<'static>> {
    folder.files().chain(folder.dirs().flat_map(files)).collect()
}

pub fn router() -> Router {
    let mut router = Router::new();
    for file in files(&FILES) {
        let name = file.path().to_string_lossy();
        // An editor's backup is no part of the page.
        let Some((_, media_type)) = MEDIA_TYPES.iter().find(|(ending, _)| name.ends_with(ending)) else { continue };
        let headers = [
            (header::CONTENT_TYPE, *media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            // So that a browser never mixes the modules of two versions.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        let path = if name == INDEX { "/".to_owned() } else { format!("{PREFIX}{name}") };
        router = router.route(&path, get((headers, file.contents())));
    }
    router
}
