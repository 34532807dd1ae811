//! The YAML in the manual is accepted by what it is meant for. `tests/docs` has the checks that need no tools.

use std::fs;

use restamp_kit::{Run, Tool, object, scratch};

use crate::{install::shipped, namespace};

fn yaml_blocks() -> Vec<String> {
    let mut blocks = Vec::new();
    for entry in fs::read_dir(shipped("docs")).unwrap() {
        let page = fs::read_to_string(entry.unwrap().path()).unwrap();
        for rest in page.split("\n```yaml\n").skip(1) {
            blocks.push(rest.split_once("```").unwrap().0.to_owned());
        }
    }
    blocks
}

#[test]
fn every_manifest_passes_a_strict_dry_run() {
    let ns = namespace();
    let mut manifests = yaml_blocks();
    manifests.retain(|block| block.starts_with("apiVersion:"));
    assert!(!manifests.is_empty());
    manifests.push(fs::read_to_string(shipped("examples/tutorial/shop.yaml")).unwrap());

    for manifest in manifests {
        for object in object::load(&scratch::file("manifest.yaml", manifest)) {
            let reply = ns.post(&object, "dryRun=All&fieldValidation=Strict");
            assert_eq!(reply.json()["kind"], object.kind());
        }
    }
}

#[test]
fn every_block_of_values_fits_the_charts_schema() {
    let defaults = fs::read_to_string(shipped("manifests/chart/values.yaml")).unwrap();
    let mut blocks = yaml_blocks();
    blocks.retain(|block| {
        let (first_key, _) = block.split_once(':').unwrap();
        defaults.contains(&format!("\n{first_key}:"))
    });
    assert!(!blocks.is_empty());

    for values in blocks {
        Run::new(Tool::Helm.find().unwrap())
            .args(["template", "restamp", "--kube-version=1.34.0", "--values=-"])
            .arg(shipped("manifests/chart"))
            .stdin(values)
            .succeed();
    }
}
