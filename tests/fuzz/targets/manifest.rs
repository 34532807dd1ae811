//! The manifest reader, and the editor that `restamp stamp` writes with.

use restamp::{
    manifest::{self, Budget, Document},
    workload::{RENDERED_HASH, template},
};
use serde_json::Value;

use super::{PASSWORD, without};

const TEMPLATE: &str = "/spec/template";

pub fn check(input: &[u8]) -> bool {
    let mut documents = match manifest::parse("in.yaml", input, &mut Budget::default()) {
        Ok(documents) => documents,
        Err(error) => {
            assert!(
                !error.cause.contains(PASSWORD),
                "no error quotes the input: {error}"
            );
            return false;
        }
    };
    let before = values(&documents);
    assert_eq!(
        reread(&documents),
        before,
        "what is not edited keeps its meaning"
    );

    // The editor is tried on the documents themselves too, since few inputs hold whole objects.
    let places: Vec<_> = match manifest::objects(&documents) {
        Ok(objects) => objects
            .into_iter()
            .map(|object| (object.index, object.pointer + TEMPLATE))
            .collect(),
        Err(_) => (0..documents.len())
            .map(|index| (index, String::new()))
            .collect(),
    };
    let mut edited = false;
    for (index, document) in documents.iter_mut().enumerate() {
        let pointers = places
            .iter()
            .filter(|place| place.0 == index)
            .map(|place| place.1.as_str());
        let edits = |value: &Value| -> Vec<_> {
            pointers
                .clone()
                .filter_map(|pointer| {
                    template::annotate(value, pointer, RENDERED_HASH, Some("0123e5"))
                })
                .collect()
        };
        let bare = |value: &Value| {
            pointers.clone().fold(value.clone(), |value, pointer| {
                without(value, pointer, RENDERED_HASH)
            })
        };
        let (patch, unedited) = (edits(document.value()), bare(document.value()));
        document.patch(&patch).expect("the edit applies");
        assert_eq!(
            bare(document.value()),
            unedited,
            "an edit changes only the annotation"
        );
        assert_eq!(edits(document.value()), [], "a second pass changes nothing");
        edited |= !patch.is_empty();
    }
    assert_eq!(
        reread(&documents),
        values(&documents),
        "the text says what the edit meant"
    );
    edited
}

fn values(documents: &[Document]) -> Vec<Value> {
    documents
        .iter()
        .map(Document::value)
        .filter(|value| !value.is_null())
        .cloned()
        .collect()
}

fn reread(documents: &[Document]) -> Vec<Value> {
    let text = manifest::write(documents);
    let read = manifest::parse("out.yaml", text.as_bytes(), &mut Budget::default());
    values(&read.unwrap_or_else(|error| panic!("what is written can be read: {error}: {text:?}")))
}
