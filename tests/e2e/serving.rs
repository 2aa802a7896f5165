//! Starts `serve` on loopback, and talks to it.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::Path,
    process::{Child, Stdio},
    thread,
    time::Duration,
};

use serde_json::Value;

use crate::support::kerncast;

/// Keeps the files of its `model` alive.
pub struct Server<M> {
    pub process: Child,
    pub address: String,
    pub model: M,
}

impl<M> Drop for Server<M> {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

pub fn response(mut connection: TcpStream) -> (u16, String, String) {
    let mut text = String::new();
    connection.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), head.into(), body.into())
}

impl<M> Server<M> {
    pub fn new(path: &Path, model: M, options: &str) -> Self {
        let mut run = kerncast("serve --port 0").arg(path).words(options);
        let mut process = run.0.stderr(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let address = line.strip_prefix("Listening on http://").expect(&line).to_owned();
        assert!(address.starts_with("127.0.0.1:"));
        Self { process, address, model }
    }

    /// HTTP/1.0, so that a body ends with its connection.
    pub fn send(&self, line: &str, headers: &str, body: &str) -> TcpStream {
        let mut connection = TcpStream::connect(&self.address).unwrap();
        let host = if headers.contains("Host:") { String::new() } else { format!("Host: {}\r\n", self.address) };
        let request = format!("{line} HTTP/1.0\r\n{host}{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        connection.write_all(request.as_bytes()).unwrap();
        connection
    }

    pub fn start(&self, path: &str, body: &Value) -> TcpStream {
        self.send(&format!("POST {path}"), "", &body.to_string())
    }

    pub fn post(&self, path: &str, body: &Value) -> Value {
        let (status, _, body) = response(self.start(path, body));
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    pub fn metric(&self, name: &str) -> usize {
        let text = response(self.send("GET /metrics", "", "")).2;
        text.lines().find_map(|line| line.strip_prefix(&format!("kerncast_{name} "))).unwrap().parse().unwrap()
    }

    pub fn wait_for(&self, name: &str, value: usize) {
        let reached = (0..6000).any(|_| {
            thread::sleep(Duration::from_millis(10));
            self.metric(name) == value
        });
        assert!(reached, "{name} is not {value}");
    }
}
