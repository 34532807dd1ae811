//! The chart's values. Its schema refuses any that it does not list.

use restamp_kit::{Value, api::items};

use super::{List, assert_nothing_gone, repository};

/// `read` gives the text of one of the chart's files.
pub fn list(read: impl Fn(&str) -> String) -> List {
    let schema: Value = serde_json::from_str(&read("values.schema.json")).unwrap();
    let mut list = described("", &schema, &schema);
    // The schema allows a kind of any name, and only the defaults say which ones need no more than `enabled`.
    let defaults: Value = serde_saphyr::from_str(&read("values.yaml")).unwrap();
    let kinds = defaults["kinds"].as_object().unwrap().keys();
    list.extend(kinds.map(|kind| format!(".kinds.{kind}")));
    list
}

/// The values at and below `path`, with the choices of those that have any.
fn described(path: &str, node: &Value, schema: &Value) -> List {
    if let Some(reference) = node["$ref"].as_str() {
        return described(path, schema.pointer(&reference[1..]).unwrap(), schema);
    }
    let choices = items(&node["enum"]).iter();
    let mut list: List = choices.map(|choice| format!("{path}={choice}")).collect();
    for (key, inner) in node["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{key}");
        list.extend(described(&path, inner, schema));
        list.insert(path);
    }
    for (keyword, step) in [("items", "[]"), ("additionalProperties", ".*")] {
        if node[keyword].is_object() {
            list.extend(described(&format!("{path}{step}"), &node[keyword], schema));
        }
    }
    list
}

#[test]
fn no_chart_value_is_gone() {
    let chart = repository().join("manifests/chart");
    let today = list(|file| std::fs::read_to_string(chart.join(file)).unwrap());
    assert_nothing_gone("chart-values.txt", &today);
}
