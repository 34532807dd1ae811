//! Runs the fuzz targets on their seeds, so that they keep working between runs of `tests/fuzz/run`.

mod targets;

use std::{fs, path::Path};

#[test]
fn every_seed_reaches_and_passes_every_check() {
    for (name, target) in targets::ALL {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/fuzz/seeds")
            .join(name);
        let seeds: Vec<_> = fs::read_dir(directory)
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect();
        assert!(!seeds.is_empty(), "{name} has no seeds");
        for seed in seeds {
            println!("{}", seed.display());
            let input = fs::read(&seed).unwrap();
            assert!(target(&input), "{} is turned away early", seed.display());
            for changed in
                (0..50).filter_map(|dice| targets::reshaped(&input, dice, str::to_uppercase))
            {
                target(&changed);
            }
        }
    }
}
