//! The chat page: how it is served, and the scripts of `tests/browser/` that use it.

use crate::{
    encoded::Encoded,
    export::program,
    serving::{Server, response},
    support::{Run, repository},
};

pub fn browser_script(name: &str) -> Run {
    program("python3 -B").arg(repository().join("tests/browser").join(name))
}

#[test]
fn only_the_pages_own_files_need_no_key() {
    let server = Server::endless("--api-key secret");
    let get = |path: &str| response(server.send(&format!("GET {path}"), "", ""));
    for (path, media_type) in [("/", "html"), ("/page/layout.css", "css"), ("/page/markdown/view.js", "javascript")] {
        let (status, head, _) = get(path);
        assert_eq!(status, 200, "{path}");
        assert!(head.contains(&format!("content-type: text/{media_type};")), "{head}");
        assert!(head.contains("content-security-policy: default-src 'none';") && !head.contains("unsafe"), "{head}");
    }
    for path in ["/page/", "/page/absent.js", "/page/../v1/models", "/v1/models"] {
        assert_eq!(get(path).0, 401, "{path}");
    }
}

#[test]
#[ignore = "needs Chromium, and Python with playwright"]
fn the_page_shows_and_keeps_scripted_answers() {
    browser_script("chat_scripted.py").arg(&Server::endless("").address).stdout();
}

#[test]
#[ignore = "needs Chromium, and Python with playwright"]
fn the_page_works_with_real_servers_and_outlives_one() {
    let text = Server::endless("--api-key secret --threads 1");
    let model = Encoded::new("qwen3_vl");
    let vision = Server::new(&model.path(), model, "--threads 1");
    browser_script("chat_real.py").arg(&text.address).arg(text.process.id().to_string()).arg(&vision.address).stdout();
}
