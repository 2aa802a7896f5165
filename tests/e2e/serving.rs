//! Starts `serve` on loopback, and talks to it.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::Path,
    process::{Child, Stdio},
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    support::{Run, kerncast},
    tiny::Tiny,
};

pub const TEMPLATE: &str = "{% for tool in tools or [] %}{{ tool.function.name }} {{ tool.function.description }}{% endfor %}\
    {% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}\
    {% for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}\
    <|im_end|>\n{% endfor %}\
    <|im_start|>assistant\n{% if enable_thinking %}<think>\n{% endif %}";
pub const CHAT: &str = "/v1/chat/completions";
pub const COMPLETE: &str = "/v1/completions";
pub const RESPONSES: &str = "/v1/responses";
pub const MESSAGES: &str = "/v1/messages";
/// The first of the five rows that the tiny model has beyond its ordinary tokens.
pub const FIRST: usize = 310;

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
        Self::started_by(kerncast("serve --port 0").arg(path).words(options), model)
    }

    pub fn started_by(mut run: Run, model: M) -> Self {
        let mut process = run.0.stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let mut said = String::new();
        let mut lines = lines.inspect(|line| said += line);
        let address = lines.find_map(|line| Some(line.strip_prefix("Listening on http://")?.to_owned()));
        let address = address.expect(&said);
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

    /// The message of a 400.
    #[track_caller]
    pub fn refusal(&self, path: &str, body: &Value) -> String {
        let (status, _, body) = response(self.start(path, body));
        assert_eq!(status, 400, "{body}");
        serde_json::from_str::<Value>(&body).unwrap()["error"]["message"].as_str().unwrap().to_owned()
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

impl Server<Tiny> {
    pub fn of(tiny: Tiny, options: &str) -> Self {
        Self::with_template(tiny, TEMPLATE, options)
    }

    pub fn with_template(tiny: Tiny, template: &str, options: &str) -> Self {
        fs::write(tiny.path().join("chat_template.jinja"), template).unwrap();
        Self::new(&tiny.path(), tiny, options)
    }

    /// For a server that is [`showing`]: the first prompt for this request that holds `part`.
    pub fn prompt(&self, path: &str, part: &str, mut request: Value) -> String {
        request["chat_template_kwargs"] = json!({"show": part});
        let message = self.refusal(path, &request);
        message.split_once("<<").expect(&message).1.rsplit_once(">>").unwrap().0.to_owned()
    }

    /// Its answers can go on for far longer than any test waits.
    pub fn endless(options: &str) -> Self {
        Self::of(Tiny::new("llama_odd").with(|tiny| tiny.config["max_position_embeddings"] = json!(1_000_000)), options)
    }
}

/// Each piece is one token. Those that start with `[` or `<|` are control tokens.
pub fn model_with(pieces: &[&str]) -> Tiny {
    let tiny = Tiny::new("llama_odd");
    let file = tiny.path().join("tokenizer.json");
    let mut tokenizer: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let added = tokenizer["added_tokens"].as_array_mut().unwrap();
    added.retain(|token| token["id"].as_u64().unwrap() < FIRST as u64);
    let is_control = |piece: &str| piece.starts_with('[') || piece.starts_with("<|");
    let token = |(id, piece): (usize, &&str)| json!({"id": id, "content": piece, "special": is_control(piece)});
    added.extend((FIRST..).zip(pieces).map(token));
    fs::write(file, tokenizer.to_string()).unwrap();
    tiny
}

/// The JSON of each event in the stream for this request.
pub fn events<M>(server: &Server<M>, path: &str, mut body: Value) -> Vec<Value> {
    body["stream"] = json!(true);
    let (status, _, text) = response(server.start(path, &body));
    assert_eq!(status, 200, "{text}");
    text.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).collect()
}

/// Its template fails with the prompt that it would write, if `show` is set.
pub fn showing(template: &str) -> Server<Tiny> {
    let template = format!(
        "{{% set prompt %}}{template}{{% endset %}}\
         {{% if show and show in prompt %}}{{{{ raise_exception('<<' + prompt + '>>') }}}}{{% endif %}}{{{{ prompt }}}}"
    );
    Server::with_template(Tiny::new("llama_odd"), &template, "")
}

/// The bias keeps the end tokens away.
pub fn completion(prompt: &[u32], max_tokens: usize) -> Value {
    let bias = json!({"0": -100, "1": -100, "2": -100});
    json!({"prompt": prompt, "max_tokens": max_tokens, "seed": 5, "temperature": 1, "logprobs": 3, "logit_bias": bias})
}

/// A chat of one message, with these fields added or replaced.
pub fn chat(fields: Value) -> Value {
    let mut request = json!({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 8, "temperature": 0});
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    request
}

pub fn tool(name: &str, parameters: Value) -> Value {
    json!({"type": "function", "function": {"name": name, "parameters": parameters}})
}

pub fn cached_tokens(answer: &Value) -> u64 {
    answer["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap()
}
