//! `serve` with an embedding model or a reranker.

use std::net::TcpStream;

use serde_json::{Value, json};

use crate::{
    embeddings::{Embedding, query, texts},
    export::program,
    serving::{CHAT, Server, response},
    support::{repository, same_bits},
};

const EMBED: &str = "/v1/embeddings";
const RERANK: &str = "/v1/rerank";

fn serve(name: &'static str) -> (Vec<Vec<f32>>, Server<Embedding>) {
    let model = Embedding::new(name);
    (model.results(&model.path(), "", &texts()), Server::new(&model.path(), model, ""))
}

fn numbers(answer: &Value) -> Vec<f32> {
    let vectors = answer["data"].as_array().unwrap().iter().flat_map(|item| item["embedding"].as_array().unwrap());
    vectors.map(|number| number.as_f64().unwrap() as f32).collect()
}

#[test]
fn requests_that_share_steps_get_the_bits_of_the_command() {
    let (expected, server) = serve("bert_mean");
    let ask = |times: usize| json!({"model": "any", "input": vec![texts(); times].concat(), "truncate": true});
    let connections: Vec<TcpStream> = [40, 1, 7].iter().map(|&times| server.start(EMBED, &ask(times))).collect();
    for (connection, times) in connections.into_iter().zip([40, 1, 7]) {
        let answer: Value = serde_json::from_str(&response(connection).2).unwrap();
        assert!(same_bits(&numbers(&answer), &expected.concat().repeat(times)));
    }
    let text = server.post("/embeddings", &json!({"input": "a"}));
    let ids = server.post("/embeddings", &json!({"input": [2, 15, 3], "own_tokens": true}));
    assert_eq!((&text, &text["usage"]["prompt_tokens"]), (&ids, &json!(3)));
}

#[test]
fn documents_come_back_best_first() {
    let (expected, server) = serve("bert_reranker");
    let documents =
        [Vec::from_iter(texts()[..4].iter().map(|text| json!(text))), vec![json!({"text": texts()[4]})]].concat();
    let ask = json!({"query": query(), "documents": documents, "top_n": 3, "return_documents": true, "truncate": true});
    let mut order = Vec::from_iter(0..5);
    order.sort_by(|&left, &right| expected[right][0].total_cmp(&expected[left][0]));
    let answer = server.post(RERANK, &ask);
    assert_eq!(answer["results"].as_array().unwrap().len(), 3);
    for (result, index) in answer["results"].as_array().unwrap().iter().zip(order) {
        assert_eq!((&result["index"], &result["document"]["text"]), (&json!(index), &json!(texts()[index])));
        assert_eq!(result["relevance_score"].as_f64().unwrap() as f32, expected[index][0]);
    }
}

#[test]
fn bad_requests_name_their_cause() {
    let (_, server) = serve("bert_mean");
    for (path, ask, said) in [
        (EMBED, json!({}), "input is missing"),
        (EMBED, json!({"input": []}), "1 to 2048"),
        (EMBED, json!({"input": vec!["a"; 2049]}), "1 to 2048"),
        (EMBED, json!({"input": ["a", "a ".repeat(200)]}), "input[1]: it has 202 tokens, and the limit is 128"),
        (EMBED, json!({"input": [[2, 15, 3]]}), "check_embedding_ctx_length=False"),
        (EMBED, json!({"input": [2, 15, 3]}), "own_tokens"),
        (EMBED, json!({"input": [[9999]], "own_tokens": true}), "9999"),
        (EMBED, json!({"input": ["a", null]}), "input[1]"),
        (EMBED, json!({"input": "a", "dimensions": 0}), "dimensions"),
        (EMBED, json!({"input": "a", "encoding_format": "int8"}), "encoding_format"),
        (EMBED, json!({"input": "a", "input_type": "query"}), "prompt_name"),
        (RERANK, json!({"query": "a", "documents": ["b"]}), "use /v1/embeddings"),
        (CHAT, json!({"messages": []}), "use /v1/embeddings"),
    ] {
        let (status, _, body) = response(server.start(path, &ask));
        assert!(status == 400 && body.contains(said), "{said}: {body}");
    }
}

#[test]
#[ignore = "needs Python with the openai package"]
fn the_official_client_embeds() {
    let (expected, server) = serve("bert_mean");
    let script = repository().join("tests/clients/openai_embeddings.py");
    let given = json!([texts()[..4], expected[..4]]).to_string();
    program("python3").arg(script).arg(format!("http://{}", server.address)).stdin(given).stdout();
}
