//! `report --json`, held against its schema.

use std::fs;

use serde_json::Value;

use super::{Running, Scene, source};

pub fn report(scene: &Scene, arguments: &[&str]) -> Value {
    let printed = Running::start(scene.gpuprof(&["report", "--json"]).args(arguments)).succeed();
    let report = serde_json::from_str(&printed.stdout).unwrap();
    let schema = fs::read_to_string(source("docs/report.schema.json")).unwrap();
    let schema = serde_json::from_str(&schema).unwrap();
    assert_follows(&report, &schema, &schema);
    report
}

/// Also that the schema leaves no field out.
fn assert_follows(value: &Value, schema: &Value, root: &Value) {
    if let Some(pointer) = schema["$ref"].as_str() {
        return assert_follows(value, root.pointer(&pointer[1..]).unwrap(), root);
    }
    let is_of = |kind: &Value| match kind.as_str().unwrap() {
        "null" => value.is_null(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_u64(),
        "number" => value.is_number(),
        "string" => value.is_string(),
        "array" => value.is_array(),
        _ => value.is_object(),
    };
    let is_right = match (&schema["type"], &schema["enum"]) {
        (Value::Array(kinds), _) => kinds.iter().any(is_of),
        (_, Value::Array(choices)) => choices.contains(value),
        (Value::Null, _) => *value == schema["const"],
        (kind, _) => is_of(kind),
    };
    assert!(is_right, "{value} against {schema}");
    if let Some((fields, known)) = value.as_object().zip(schema["properties"].as_object()) {
        assert_eq!(Vec::from_iter(fields.keys()), Vec::from_iter(known.keys()));
        fields.iter().for_each(|(name, field)| assert_follows(field, &known[name], root));
    }
    value
        .as_array()
        .into_iter()
        .flatten()
        .for_each(|item| assert_follows(item, &schema["items"], root));
}
