//! Grammars in GBNF allow exactly their texts.

use serde_json::json;

use crate::{
    serving::{COMPLETE, Server},
    tiny::Tiny,
};

/// Whether the grammar lets the model say this text and end. No character may occur twice in it, since each is favoured
/// until it has come.
fn allows(server: &Server<Tiny>, grammar: &str, text: &str) -> bool {
    let token = |symbol: char| server.post("/tokenize", &json!({"content": symbol}))["tokens"][0].to_string();
    let tokens = text.chars().map(token).chain(["2".into()]);
    let bias = serde_json::Map::from_iter(tokens.enumerate().map(|(at, token)| (token, json!(100 - 10 * at))));
    let ask = json!({
        "prompt": [0], "grammar": grammar, "logit_bias": bias, "repetition_penalty": 100, "temperature": 0, "max_tokens": 9,
    });
    let choice = server.post(COMPLETE, &ask)["choices"][0].take();
    choice["text"] == text && choice["finish_reason"] == "stop"
}

#[test]
fn a_grammar_allows_its_texts_and_no_others() {
    let server = Server::of(Tiny::new("llama_odd"), "");
    let nested = r#"
        # A greedy lexer would take the x into the name, and the first letter of `ab` for a name.
        root ::= "(" root ")" | "[" root "]" | name "x" | "ab" [0-9]{2,3}
        name ::= [a-z]+ # at least one
    "#;
    let list =
        "root ::= \"<\" ( item\n (\",\" item)* )? \">\"\nitem ::= root | \"'\" [^'\\x22] * \"\\\"\" |\n \"\\u0021\" .";
    for (grammar, allowed, forbidden) in [
        (r#"root ::= [a-c]+ "c" "d"? | "-"{0} "z""#, &["ac", "bacd", "z"][..], &["c", "ab", "-z"][..]),
        (nested, &["([qx])", "abx", "acx", "(ab12)", "ab123"], &["(qx", "x", "ab1", "ab1234", "(qx]"]),
        (list, &["<>", "<'a,\">", "<!a,'\">"], &["<,>", "<'a>", "<!>"]),
        (
            r#"root ::= root "+" digit | digit
            digit ::= [0-9]"#,
            &["1", "1+2"],
            &["12", "1+"],
        ),
    ] {
        allowed.iter().for_each(|text| assert!(allows(&server, grammar, text), "{grammar} forbids {text}"));
        forbidden.iter().for_each(|text| assert!(!allows(&server, grammar, text), "{grammar} allows {text}"));
    }

    let chain = String::from_iter((0..3000).map(|at| format!("r{at} ::= \"\" r{}\n", at + 1)));
    assert!(allows(&server, &format!("root ::= r0\n{chain}r3000 ::= \"ok\""), "ok"));
    for (grammar, cause) in [
        ("start ::= \"a\"", "root is not defined"),
        ("root ::= a\n\nb = \"c\"", "line 3: expected ::="),
        ("root ::= \"a", "not closed"),
        ("root ::= [z-a]", "out of order"),
        ("root ::= <think>", "token"),
        (&format!("root ::= {}", "(".repeat(9999)), "nest"),
        ("root ::= root", "no text satisfies it"),
    ] {
        let said = server.refusal(COMPLETE, &json!({"prompt": "a", "grammar": grammar}));
        assert!(said.contains(cause), "{said}");
    }
}
