//! The Kubernetes objects in documents, with lists unpacked.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use json_patch::jsonptr::Token;
use serde_json::Value;

use super::{Document, Error, Place};

/// An object that has an `apiVersion` and a `kind`.
pub struct Object<'a> {
    pub value: Cow<'a, Value>,
    /// The index of its document, and a JSON pointer to it there.
    pub index: usize,
    pub pointer: String,
    document: &'a Document,
}

/// Every object of `documents`, in order.
pub fn objects(documents: &[Document]) -> Result<Vec<Object<'_>>, Error> {
    let mut all = Vec::new();
    for (index, document) in documents
        .iter()
        .enumerate()
        .filter(|(_, document)| !document.value.is_null())
    {
        let whole = Object {
            value: Cow::Borrowed(&document.value),
            index,
            pointer: String::new(),
            document,
        };
        whole
            .unpack(&document.value, &mut all)
            .map_err(|error| match &document.slip {
                Some((line, slip)) => error.with_slip(document.place(*line).line, slip),
                None => error,
            })?;
    }
    Ok(all)
}

impl<'a> Object<'a> {
    pub fn api_version(&self) -> &str {
        self.value["apiVersion"].as_str().unwrap_or_default()
    }

    pub fn group(&self) -> &str {
        self.api_version()
            .rsplit_once('/')
            .map_or("", |(group, _)| group)
    }

    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.value["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.value["metadata"]["namespace"]
            .as_str()
            .filter(|namespace| !namespace.is_empty())
    }

    /// Where its document begins.
    pub fn place(&self) -> Place {
        self.document.place(self.document.first_line)
    }

    /// An error on the line of the field at `pointer`.
    pub fn error(&self, pointer: &str, cause: impl Into<String>) -> Error {
        self.document
            .locate(&format!("{}{pointer}", self.pointer))
            .error(cause)
    }

    /// `raw` is this object as its document has it.
    fn unpack(self, raw: &'a Value, all: &mut Vec<Self>) -> Result<(), Error> {
        if !raw.is_object() {
            return Err(self.error(
                "",
                "expected a Kubernetes object, which is a map with apiVersion and kind",
            ));
        }
        if let Some(field) = ["apiVersion", "kind"]
            .iter()
            .find(|field| self.value[field].as_str().is_none_or(str::is_empty))
        {
            return Err(self.error("", format!("the object has no {field}")));
        }
        let item_kind = self
            .kind()
            .strip_suffix("List")
            .filter(|kind| kind.is_empty() || raw.get("items").is_some());
        let Some(item_kind) = item_kind else {
            self.check_text()?;
            all.push(self);
            return Ok(());
        };
        if !(raw["items"].is_array() || raw["items"].is_null()) {
            return Err(self.error("/items", "items must be a list"));
        }
        for (position, item) in raw["items"].as_array().into_iter().flatten().enumerate() {
            let mut value = Cow::Borrowed(item);
            // The API server leaves the type out of the items of a ConfigMapList.
            if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
                value.to_mut()["apiVersion"] = self.api_version().into();
                value.to_mut()["kind"] = item_kind.into();
            }
            Self {
                value,
                pointer: format!("{}/items/{position}", self.pointer),
                ..self
            }
            .unpack(item, all)?;
        }
        Ok(())
    }

    /// Refuses here what the API server would refuse without a line, and with the value in its message.
    fn check_text(&self) -> Result<(), Error> {
        for field in ["name", "namespace"] {
            self.expect_text(
                &format!("/metadata/{field}"),
                &self.value["metadata"][field],
                false,
            )?;
        }
        let maps: &[(&str, bool)] = match (self.api_version(), self.kind()) {
            ("v1", "ConfigMap") => &[("/data", false), ("/binaryData", true)],
            ("v1", "Secret") => &[("/data", true), ("/stringData", false)],
            _ => &[],
        };
        for (pointer, encoded) in maps.iter().chain(&[
            ("/metadata/labels", false),
            ("/metadata/annotations", false),
        ]) {
            let Some(map) = self.value.pointer(pointer).filter(|map| !map.is_null()) else {
                continue;
            };
            let map = map
                .as_object()
                .ok_or_else(|| self.field_error(pointer, "must be a map of keys to text"))?;
            for (key, value) in map {
                self.expect_text(
                    &format!("{pointer}/{}", Token::new(key).encoded()),
                    value,
                    *encoded,
                )?;
            }
        }
        Ok(())
    }

    fn expect_text(&self, pointer: &str, value: &Value, encoded: bool) -> Result<(), Error> {
        let problem = match value {
            Value::String(text)
                if encoded
                    && BASE64_STANDARD
                        .decode(text.replace(['\r', '\n'], ""))
                        .is_err() =>
            {
                "is not base64"
            }
            Value::String(_) | Value::Null => return Ok(()),
            Value::Bool(_) => "reads as a boolean, but must be text; quote it",
            Value::Number(_) => "reads as a number, but must be text; quote it",
            _ => "reads as a map or a list, but must be text; quote it",
        };
        Err(self.field_error(pointer, problem))
    }

    fn field_error(&self, pointer: &str, problem: &str) -> Error {
        let field = pointer[1..]
            .replace('/', ".")
            .replace("~1", "/")
            .replace("~0", "~");
        self.error(
            pointer,
            format!(
                "{}/{}: {} {problem}",
                self.kind(),
                self.name(),
                field.escape_debug()
            ),
        )
    }
}
