//! Block layouts, against what tests/oracle/record_quant.py recorded from the `gguf` package.

use kerncast_quant::{Block, Format, dequantize};
use rand::{RngExt, SeedableRng, rngs::StdRng};

#[test]
fn decodes_the_same_bits_as_the_gguf_package() {
    const VALUES: usize = 512;
    let mut rest: &[u8] = include_bytes!("data/decoded.bin");
    for format in Format::ALL {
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
    for format in Format::ALL.into_iter().filter(|format| format.scheme().is_some()) {
        for _ in 0..200 {
            let [bytes, mut out] =
                [(); 2].map(|()| (0..format.block_bytes()).map(|_| random.random()).collect::<Vec<u8>>());
            Block::read(format, &bytes).write(format, &mut out);
            assert_eq!(out, bytes, "{format}");
        }
    }
}
