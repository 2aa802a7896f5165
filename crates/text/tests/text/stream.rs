use kerncast_text::Text;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::fixtures::{Folder, ROWS};

/// What each token printed, then what `finish` did, and whether a stop string appeared.
fn stream(text: &Text, context: &[u32], ids: &[u32], stops: &[String]) -> (Vec<String>, bool) {
    let mut stream = text.stream(context, stops);
    let mut pieces: Vec<String> = ids.iter().map(|&id| stream.push(id).unwrap()).collect();
    let stopped = stream.stopped();
    pieces.push(stream.finish().unwrap());
    (pieces, stopped)
}

fn random_text(random: &mut StdRng, longest: usize) -> String {
    const PIECES: [&str; 7] = ["a", "a", "he", " t", "é", "🦀", "🦁"];
    (0..random.random_range(0..=longest)).map(|_| PIECES[random.random_range(0..PIECES.len())]).collect()
}

#[test]
fn a_character_is_printed_when_its_last_byte_arrives() {
    let text = Folder::of("chatml").load();
    let ids = text.encode("a🦀").unwrap();
    assert_eq!(stream(&text, &[], &ids, &[]).0, ["a", "", "", "", "🦀", ""]);
    assert_eq!(stream(&text, &[], &ids[..3], &[]).0, ["a", "", "", "\u{FFFD}"]);
}

#[test]
fn a_stop_string_across_tokens_keeps_the_text_before_it() {
    let text = Folder::of("chatml").load();
    let ids = text.encode("Hello world and").unwrap();
    let (pieces, stopped) = stream(&text, &[], &ids, &["lo wo".into()]);
    assert_eq!((pieces.concat().as_str(), stopped), ("Hel", true));
    let (pieces, stopped) = stream(&text, &[], &ids, &["lo we".into(), "andy".into()]);
    assert_eq!(pieces, ["Hel", "lo world", " ", "and"]);
    assert!(!stopped);
}

#[test]
fn control_tokens_and_padded_rows_print_nothing() {
    let text = Folder::of("chatml").load();
    let ids = [text.encode("<|im_start|><think>a<|im_end|>").unwrap(), vec![ROWS as u32, u32::MAX]].concat();
    assert_eq!(text.decode(&ids).unwrap(), "<think>a");
}

#[test]
fn a_continuation_keeps_its_leading_space() {
    let text = Folder::of("sentencepiece").load();
    let world = text.encode("world").unwrap();
    for (prompt, expected) in [("Hello", " world"), ("", "world")] {
        assert_eq!(stream(&text, &text.encode_prompt(prompt).unwrap(), &world, &[]).0.concat(), expected);
    }
}

#[test]
fn any_bytes_stream_to_their_lossy_text() {
    const FIRST_BYTE_TOKEN: u32 = 5;
    const BYTES: [u8; 12] = [b'a', 0x80, 0x90, 0x9F, 0xA0, 0xBF, 0xC0, 0xC3, 0xE0, 0xED, 0xF0, 0xF4];
    let text = Folder::of("sentencepiece").load();
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..5000 {
        let bytes: Vec<u8> =
            (0..random.random_range(0..12)).map(|_| BYTES[random.random_range(0..BYTES.len())]).collect();
        let ids: Vec<u32> = bytes.iter().map(|&byte| FIRST_BYTE_TOKEN + u32::from(byte)).collect();
        assert_eq!(stream(&text, &[], &ids, &[]).0.concat(), String::from_utf8_lossy(&bytes), "{bytes:x?}");
    }
}

#[test]
fn any_text_streams_up_to_the_stop_that_ends_first() {
    let mut random = StdRng::seed_from_u64(2);
    for fixture in ["chatml", "sentencepiece"] {
        let text = Folder::of(fixture).load();
        for _ in 0..5000 {
            let whole = random_text(&mut random, 30);
            let stops: Vec<String> = (0..random.random_range(0..3)).map(|_| random_text(&mut random, 5)).collect();
            let found = stops.iter().filter(|stop| !stop.is_empty());
            let first = found.filter_map(|stop| whole.find(stop).map(|start| (start + stop.len(), start))).min();
            let expected = &whole[..first.map_or(whole.len(), |(_, start)| start)];
            let (pieces, stopped) = stream(&text, &[], &text.encode(&whole).unwrap(), &stops);
            assert_eq!((pieces.concat().as_str(), stopped), (expected, first.is_some()), "{whole:?} {stops:?}");
        }
    }
}

/// Would take hours if each token rescanned the text held back.
#[test]
fn a_long_near_miss_takes_linear_time() {
    let text = Folder::of("chatml").load();
    let ids = text.encode("a").unwrap().repeat(1_000_000);
    let (pieces, stopped) = stream(&text, &[], &ids, &["a".repeat(500_000) + "b"]);
    assert_eq!((pieces.concat().len(), stopped), (ids.len(), false));
}

#[test]
fn the_marker_of_a_thought_is_printed_though_it_is_special() {
    let folder = Folder::of("chatml");
    let json = std::fs::read_to_string(folder.file("tokenizer.json")).unwrap();
    let text = folder.with("tokenizer.json", json.replace("<|im_start|>", "<|channel>")).load();
    let ids = text.encode("<|channel>a<|im_end|>").unwrap();
    assert_eq!((ids.len(), text.decode(&ids).unwrap().as_str()), (3, "<|channel>a"));
}
