//! Recorded tiles on modelled threads.

use kerncast_engine::{ModelledMachine, Part, TileLoop};
use serde_json::Value;

use crate::{support::kerncast, tiny::Tiny};

const MACHINE: ModelledMachine =
    ModelledMachine { threads: 32, bytes_a_second: 1000.0, near_seconds: 20e-9, far_seconds: 100e-9 };

fn stage(tile_seconds: &[f64]) -> TileLoop {
    TileLoop { tile_seconds: tile_seconds.to_vec(), ends_at_barrier: true, ..TileLoop::default() }
}

#[test]
fn a_replay_takes_the_time_that_arithmetic_gives() {
    let front_heavy = [[1.0; 4].as_slice(), &[0.0; 124]].concat();
    let cases = [
        (stage(&[1.0; 64]), 2.0),
        (stage(&[1.0; 33]), 2.0),
        (stage(&[3.0]), 3.0),
        (stage(&[]), 0.0),
        (stage(&front_heavy), 1.0),
        (TileLoop { setup_seconds: 0.5, entry_seconds: 0.25, ..stage(&[1.0; 64]) }, 2.75),
        (TileLoop { bytes: 500.0, ..stage(&[1.0; 32]) }, 1.0),
        (TileLoop { bytes: 4000.0, ..stage(&[1.0; 32]) }, 4.0),
        // 32 tiles share the memory, and then one has it to itself.
        (TileLoop { bytes: 33.0 * 125.0, ..stage(&[1.0; 33]) }, 5.0),
    ];
    let (loops, expected): (Vec<_>, Vec<f64>) = cases.into_iter().unzip();
    let seconds = MACHINE.replay(&loops).unwrap();
    assert_eq!(seconds.len(), expected.len());
    assert!(seconds.iter().zip(&expected).all(|(got, wanted)| (got - wanted).abs() < 1e-4), "{seconds:?}");

    let without_barrier = [TileLoop { ends_at_barrier: false, ..stage(&[1.0; 16]) }, stage(&[1.0; 16])];
    assert!((MACHINE.replay(&without_barrier).unwrap()[0] - 1.0).abs() < 1e-4);
}

#[test]
fn a_part_of_an_epilogue_runs_once_after_its_last_input() {
    let part = |seconds, feeds: &[usize]| Part { seconds, bytes: 0.0, feeds: feeds.to_vec() };
    let mut tile_seconds = [1.0; 32];
    tile_seconds[0] = 2.0;
    let feeds: Vec<Vec<usize>> = (0..32).map(|tile| vec![tile / 16]).collect();
    // The second part ends at 1 + 3 and the first at 2 + 0.5, side by side. The third waits for both.
    let parts = vec![part(0.5, &[2]), part(3.0, &[2]), part(0.25, &[])];
    let seconds = MACHINE.replay(&[TileLoop { parts, feeds, ..stage(&tile_seconds) }]).unwrap();
    assert!((seconds[0] - 4.25).abs() < 1e-4, "{seconds:?}");
}

#[test]
fn what_waiting_threads_read_ahead_is_not_read_again() {
    let machine = ModelledMachine { bytes_a_second: 1e6, ..MACHINE };
    let product = TileLoop { bytes: 32.0 * 65536.0, ..stage(&[0.5; 32]) };
    let time_after = |serial: TileLoop| machine.replay(&[serial, product.clone()]).unwrap()[1];
    assert!((time_after(stage(&[10.0])) - product.bytes / 1e6).abs() < 1e-3);
    assert!((time_after(TileLoop { read_ahead: Some(1), ..stage(&[10.0]) }) - 0.5).abs() < 1e-3);
    // The memory gives no more for it: after one second, all that it could not deliver is still to come.
    let rest = time_after(TileLoop { read_ahead: Some(1), ..stage(&[1.0]) });
    assert!(1.0 + rest >= product.bytes / 1e6, "{rest}");
}

#[test]
fn a_barrier_costs_a_few_transfers_on_any_number_of_threads() {
    for threads in [16, 64, 256] {
        let machine = ModelledMachine { threads, ..MACHINE };
        let seconds = machine.replay(&vec![stage(&vec![1e-5; threads]); 4]).unwrap()[3];
        let transfers = (seconds - 1e-5) / MACHINE.far_seconds;
        assert!((3.0..40.0).contains(&transfers), "{transfers} on {threads} threads");
    }
}

#[test]
fn bench_models_both_phases() {
    let tiny = Tiny::new("qwen3_moe");
    let bench = |options: &str| kerncast(&format!("bench -p 40 -r 1 --quant q8_0 {options}")).arg(tiny.path());
    let stages = |run: &Value| -> f64 {
        run["stages"].as_array().unwrap().iter().map(|stage| stage["count"].as_f64().unwrap()).sum()
    };
    let own = bench("--model-threads 1,64 --json").json()["modelled"].take();
    let layers = own["layers"].as_u64().unwrap();
    let deeper = |more| bench(&format!("--model-threads 1 --model-layers {} --json", layers + more)).json();
    let [one_more, three_more] = [1, 3].map(|more| deeper(more)["modelled"].take());
    for phase in ["prefill", "decode"] {
        assert_eq!(own[phase][1]["threads"], 64);
        assert!(own[phase][1]["share"].as_f64().unwrap() > 0.0);
        let a_layer = stages(&one_more[phase][0]) - stages(&own[phase][0]);
        assert!(
            a_layer >= 4.0 && (stages(&three_more[phase][0]) - stages(&own[phase][0]) - 3.0 * a_layer).abs() < 1e-9
        );
    }
    assert!(own["prefill"][0]["share"].as_f64().unwrap() <= 1.0);
    assert!(bench("--model-threads 8").stdout().contains("decode on 8 modelled threads"));
    bench("--model-threads 8 --threads 2").exits_with_usage();
    bench("--model-bandwidth 100").exits_with_usage();
}
