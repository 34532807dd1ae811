//! What a scalar means to kubectl: YAML 1.1, less its base-60 numbers and its dates.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Number, Value};

/// `tag` is the name after `!!`.
pub(super) fn resolve(text: &str, plain: bool, tag: Option<&str>) -> Result<Value, String> {
    let fits: fn(&Value) -> bool = match tag {
        None if plain => |_| true,
        Some("bool") => Value::is_boolean,
        Some("int" | "float") => Value::is_number,
        Some("null") => Value::is_null,
        Some("binary") => {
            let bytes = BASE64_STANDARD
                .decode(text.replace('\n', ""))
                .map_err(|_| "a !!binary value is not base64")?;
            return String::from_utf8(bytes)
                .map(Value::from)
                .map_err(|_| "a !!binary value is not UTF-8".into());
        }
        _ => return Ok(text.into()),
    };
    Some(untagged(text)?)
        .filter(fits)
        .ok_or_else(|| "a value does not fit its tag".into())
}

fn untagged(text: &str) -> Result<Value, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        _ if [".nan", ".NaN", ".NAN"].contains(&text)
            || [".inf", ".Inf", ".INF"].contains(&split_sign(text).1) =>
        {
            return Err("Kubernetes has no such number; quote the value".into());
        }
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

fn split_sign(text: &str) -> (i128, &str) {
    text.strip_prefix('-').map_or_else(
        || (1, text.strip_prefix('+').unwrap_or(text)),
        |rest| (-1, rest),
    )
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first))
        || text.starts_with("._")
    {
        return None;
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    integer(&text).or_else(|| float(&text))
}

fn integer(text: &str) -> Option<Number> {
    let (sign, digits) = split_sign(text);
    let prefixed = |(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix));
    let (digits, radix) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(prefixed)
        .unwrap_or((digits, 10));
    let magnitude = u64::from_str_radix(digits, radix)
        .ok()
        .filter(|_| !digits.starts_with('+'))?;
    Number::from_i128(sign * i128::from(magnitude))
}

/// A whole number becomes an integer, as it does on its way through Go's JSON.
fn float(text: &str) -> Option<Number> {
    let value: f64 = text.parse().ok()?;
    value
        .to_string()
        .parse::<i64>()
        .ok()
        .map(Number::from)
        .or_else(|| Number::from_f64(value))
}

/// The JSON key for a YAML key. An unquoted `on` is the key `true`.
pub(super) fn key(value: Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(value) => Ok(value.to_string()),
        // kubectl rounds a fraction's digits beyond these.
        Value::Number(number) if number.is_i64() || number.to_string().len() <= 6 => {
            Ok(number.to_string())
        }
        Value::Number(_) | Value::Null => Err("a key is not text; quote it".into()),
        _ => Err("a key is a map or a list; is this a template that has not been rendered?".into()),
    }
}
