//! The process that compiles a grammar and follows an answer through it, within limits that the system enforces.

use std::{
    io::{self, BufWriter, Read, Write},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use kerncast_system::{limit_cpu_time, limit_memory};
use llguidance::{
    Matcher, ParserFactory,
    api::{StopReason, TopLevelGrammar},
    toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie},
};

use super::frames;

const STACK_BYTES: usize = 64 << 20;
pub const MEMORY_BYTES: u64 = 1 << 30;
/// Of CPU time. Other answers wait for a mask, but not for a compilation.
pub const COMPILING_SECONDS: u64 = 5;
const MASKING_SECONDS: u64 = 1;

fn token_in(bytes: &[u8]) -> Result<u32> {
    Ok(u32::from_ne_bytes(bytes.try_into()?))
}

fn factory(input: &mut impl Read) -> Result<ParserFactory> {
    let mut spellings = Vec::new();
    let end_token = loop {
        match frames::read(input)? {
            (frames::SPELLING, bytes) if bytes.is_empty() => {
                let name = format!("<[{}]>", spellings.len());
                spellings.push([&[TokTrie::SPECIAL_TOKEN_MARKER], name.as_bytes()].concat());
            }
            (frames::SPELLING, bytes) => spellings.push(bytes),
            (_, bytes) => break token_in(&bytes)?,
        }
    };
    let trie = TokTrie::from(&TokRxInfo::new(spellings.len() as u32, end_token), &spellings);
    let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
    let mut factory = ParserFactory::new_simple(&tokens)?;
    let limits = factory.quiet().limits_mut();
    limits.verbose_errors = false;
    // Enough for an object with a few thousand optional properties.
    limits.max_items_in_row = 20_000;
    limits.step_max_items = 500_000;
    Ok(factory)
}

fn advance<'m>(
    factory: &ParserFactory,
    current: &'m mut Option<Matcher>,
    kind: u8,
    bytes: Vec<u8>,
) -> Result<&'m mut Matcher> {
    Ok(if kind == frames::GRAMMAR {
        limit_cpu_time(Duration::from_secs(COMPILING_SECONDS));
        *current = None;
        let parser = factory.create_parser(TopLevelGrammar::from_lark(String::from_utf8(bytes)?))?;
        current.insert(Matcher::new(Ok(parser)))
    } else {
        limit_cpu_time(Duration::from_secs(MASKING_SECONDS));
        let matcher = current.as_mut().context("there is no grammar")?;
        matcher.consume_token(token_in(&bytes)?)?;
        matcher
    })
}

/// Gives the kind and the bytes of the second reply.
fn mask_of(matcher: &mut Matcher) -> Result<(u8, Vec<u8>)> {
    if matcher.is_stopped() && !matcher.is_error() {
        return Ok((frames::COMPLETE, Vec::new()));
    }
    let mask = matcher.compute_mask().map_err(|error| {
        let is_dead_end = error.to_string().starts_with(&StopReason::NoExtensionBias.to_string());
        if is_dead_end { anyhow!("no text satisfies it") } else { error }
    })?;
    Ok((frames::MASK, mask.as_slice().iter().flat_map(|word| word.to_le_bytes()).collect()))
}

fn answer_frames() -> Result<()> {
    let mut input = io::stdin().lock();
    let mut output = BufWriter::new(io::stdout().lock());
    let factory = factory(&mut input)?;
    let mut matcher = None;
    while let Ok((kind, bytes)) = frames::read(&mut input) {
        let mut advanced = advance(&factory, &mut matcher, kind, bytes);
        let going_on = advanced.as_mut().ok().filter(|matcher| !matcher.is_stopped());
        frames::write(
            &mut output,
            frames::FORCED,
            &going_on.map_or_else(Vec::new, |matcher| matcher.compute_ff_bytes()),
        )?;
        output.flush()?;
        let reply = advanced.and_then(mask_of);
        let (kind, bytes) = reply.unwrap_or_else(|error| (frames::FAILURE, format!("{error:#}").into_bytes()));
        frames::write(&mut output, kind, &bytes)?;
        output.flush()?;
    }
    Ok(())
}

/// What the command in [`Settings::grammar_worker`](crate::Settings::grammar_worker) must call. It talks to the server
/// over standard input and output, and ends with them.
pub fn run_grammar_worker() -> Result<()> {
    limit_memory(MEMORY_BYTES)?;
    let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn(answer_frames)?;
    thread.join().map_err(|_| anyhow!("the grammar could not be followed"))?
}
