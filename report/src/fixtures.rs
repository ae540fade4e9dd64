//! What the tests share.

use proptest::test_runner::{Config, RngSeed};

pub fn seeded() -> Config {
    Config { cases: 128, rng_seed: RngSeed::Fixed(1), ..Config::default() }
}
