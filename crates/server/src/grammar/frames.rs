//! What the server and a grammar's process say to each other: a kind, a length, and that many bytes.

use std::io::{self, Read, Write};

/// To the process. First the spelling of each token, then the end token.
pub const SPELLING: u8 = 0;
pub const END_TOKEN: u8 = 1;
/// Each of these two gets two replies: `FORCED`, and then one of the others.
pub const GRAMMAR: u8 = 2;
pub const TOKEN: u8 = 3;

/// From the process: the bytes that must come next.
pub const FORCED: u8 = 7;
/// A bit for each token that may come next.
pub const MASK: u8 = 4;
pub const COMPLETE: u8 = 5;
pub const FAILURE: u8 = 6;

pub fn write(output: &mut impl Write, kind: u8, bytes: &[u8]) -> io::Result<()> {
    output.write_all(&[kind])?;
    output.write_all(&bytes.len().to_ne_bytes())?;
    output.write_all(bytes)
}

pub fn read(input: &mut impl Read) -> io::Result<(u8, Vec<u8>)> {
    let mut kind = [0];
    input.read_exact(&mut kind)?;
    let mut length = [0; size_of::<usize>()];
    input.read_exact(&mut length)?;
    let mut bytes = vec![0; usize::from_ne_bytes(length)];
    input.read_exact(&mut bytes)?;
    Ok((kind[0], bytes))
}
