//! Block layouts, against what tests/oracle/record_quant.py recorded from the `gguf` package and from ggml.

use kerncast_quant::{Block, Format, dequantize};
use rand::{RngExt, SeedableRng, rngs::StdRng};

#[test]
fn decodes_the_same_bits_as_the_gguf_package() {
    const VALUES: usize = 512;
    let mut rest: &[u8] = include_bytes!("data/decoded.bin");
    for format in Format::ALL.into_iter().filter(|format| format.can_be_written()) {
        let [id, blocks, expected] = [1, format.bytes(VALUES), VALUES * 4].map(|size| rest.split_off(..size).unwrap());
        assert_eq!(u32::from(id[0]), format.gguf_id());
        for (index, (value, expected)) in dequantize(format, blocks).iter().zip(expected.chunks(4)).enumerate() {
            assert_eq!(value.to_le_bytes(), expected, "{format}, value {index}");
        }
    }
    assert!(rest.is_empty());
}

#[test]
fn writing_undoes_reading() {
    let mut random = StdRng::seed_from_u64(1);
    for format in Format::ALL.into_iter().filter(|format| format.scheme().is_some() && format.can_be_written()) {
        for _ in 0..200 {
            let [bytes, mut out] =
                [(); 2].map(|()| (0..format.block_bytes()).map(|_| random.random()).collect::<Vec<u8>>());
            Block::read(format, &bytes).write(format, &mut out);
            assert_eq!(out, bytes, "{format}");
        }
    }
}

/// So many blocks reach every entry of every grid.
#[test]
fn the_formats_that_are_only_read_have_the_bits_of_ggml() {
    let mut recorded = include_str!("data/decoded_hashes.txt").lines();
    for format in Format::ALL.into_iter().filter(|format| !format.can_be_written()) {
        let mut bytes = vec![0; 4096 * format.block_bytes()];
        blake3::Hasher::new().update(format.name().as_bytes()).finalize_xof().fill(&mut bytes);
        let values = dequantize(format, &bytes).into_iter().map(|value| if value.is_finite() { value } else { 0.0 });
        let hash = blake3::hash(&Vec::from_iter(values.flat_map(f32::to_le_bytes)));
        assert_eq!(Some(&*format!("{format} {hash}")), recorded.next());
    }
}
