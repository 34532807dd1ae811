//! Lists, read an object at a time. A page of a hundred legal objects can be most of a gigabyte, so none is held whole.

use http::Method;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Cluster, DEADLINE, Error, JSON, Result, body::Incoming, escape, parse_within, with_query,
    within,
};

const PAGE: usize = 100;
pub(super) const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

impl Cluster {
    /// Keeps what `reduce` makes of each object. `path` may have a query.
    pub async fn list<T>(
        &self,
        path: &str,
        reduce: impl FnMut(Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        self.list_as(JSON, path, reduce).await
    }

    /// The same, with nothing but each object's metadata.
    pub async fn list_metadata<T>(
        &self,
        path: &str,
        reduce: impl FnMut(Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        self.list_as(METADATA_LIST, path, reduce).await
    }

    /// The objects that `keep` picks, as they are. Together they may take as much memory as one answer may.
    pub async fn list_whole(
        &self,
        path: &str,
        keep: impl Fn(&Value) -> bool,
    ) -> Result<Vec<Value>> {
        let (mut list, mut all) = (List::new(JSON, path, PAGE), Vec::new());
        let mut budget = self.budget;
        while let Some(text) = list.next(self).await? {
            let (object, left) = parse_within(&text, budget)?;
            if keep(&object) {
                all.push(object);
                budget = left;
            }
        }
        Ok(all)
    }

    async fn list_as<T>(
        &self,
        accept: &'static str,
        path: &str,
        mut reduce: impl FnMut(Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        let (mut list, mut all) = (List::new(accept, path, PAGE), Vec::new());
        while let Some(text) = list.next(self).await? {
            all.extend(reduce(self.parse(&text)?));
        }
        Ok(all)
    }

    /// The version that the objects at `path` are at. It costs a list of one.
    pub(super) async fn version(&self, path: &str) -> Result<String> {
        let mut list = List::new(METADATA_LIST, path, 1);
        let mut page = list.open(self).await?;
        while page.next().await?.is_some() {}
        Ok(page.finish().await?.version)
    }
}

/// The `metadata` of a page, or the same fields of an object's.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Position {
    #[serde(rename = "resourceVersion")]
    pub version: String,
    #[serde(rename = "continue")]
    next: String,
}

pub(super) struct List {
    accept: &'static str,
    path: String,
    limit: usize,
    page: Option<Page>,
    /// Where the last page ended.
    position: Option<Position>,
}

impl List {
    pub fn new(accept: &'static str, path: &str, limit: usize) -> Self {
        Self {
            accept,
            path: path.to_owned(),
            limit,
            page: None,
            position: None,
        }
    }

    /// The JSON of the next object. After an error the list cannot go on.
    pub async fn next(&mut self, cluster: &Cluster) -> Result<Option<Vec<u8>>> {
        loop {
            if let Some(page) = &mut self.page {
                if let Some(object) = page.next().await? {
                    return Ok(Some(object));
                }
                self.position = Some(page.finish().await?);
                self.page = None;
            }
            if self.position.as_ref().is_some_and(|at| at.next.is_empty()) {
                return Ok(None);
            }
            self.page = Some(self.open(cluster).await?);
        }
    }

    /// The version of a list that has ended.
    pub fn version(&self) -> &str {
        self.position.as_ref().map_or("", |at| &at.version)
    }

    /// Whether a page has begun to arrive, and has not ended.
    pub fn is_in_page(&self) -> bool {
        self.page.is_some()
    }

    async fn open(&mut self, cluster: &Cluster) -> Result<Page> {
        let next = self.position.as_ref().map_or("", |at| &at.next);
        let query = format!("limit={}&continue={}", self.limit, escape(next));
        let path = with_query(&self.path, &query);
        within(DEADLINE, async {
            let response = cluster.open(Method::GET, &path, self.accept, None).await?;
            Page::begin(Incoming::new(response)).await
        })
        .await
    }
}

/// One answer to a list. Its only array is `items`, and `metadata` may come before or after that.
struct Page {
    incoming: Incoming,
    /// The text so far, without the items.
    envelope: Vec<u8>,
}

impl Page {
    async fn begin(mut incoming: Incoming) -> Result<Self> {
        let mut brackets = Brackets::default();
        let opens_items = |chunk: &[u8]| brackets.find(chunk, |bracket, _| bracket == b'[');
        let envelope = incoming.piece(opens_items).await?;
        Ok(Self { incoming, envelope })
    }

    async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        if !self.envelope.ends_with(b"[") {
            return Ok(None);
        }
        // The depth is back at zero after an object, and below it after the array.
        let mut brackets = Brackets::default();
        let closes = |chunk: &[u8]| brackets.find(chunk, |_, depth| depth <= 0);
        let mut piece = within(DEADLINE, self.incoming.piece(closes)).await?;
        if piece.trim_ascii() == b"]" {
            self.envelope.push(b']');
            return Ok(None);
        }
        let start = memchr::memchr(b'{', &piece).ok_or(Error::Unreadable)?;
        piece.drain(..start);
        Ok(Some(piece))
    }

    /// Reads what follows the items. This fails if the page was cut short, so that none passes for a whole one.
    async fn finish(&mut self) -> Result<Position> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: Position,
            #[serde(rename = "items")]
            _items: Option<[(); 0]>,
        }
        self.envelope
            .extend(within(DEADLINE, self.incoming.rest()).await?);
        let envelope = serde_json::from_slice::<Envelope>(&self.envelope);
        Ok(envelope.map_err(|_| Error::Unreadable)?.metadata)
    }
}

/// Follows the brackets of JSON that arrives in chunks, and passes over those in strings.
#[derive(Default)]
struct Brackets {
    depth: isize,
    in_string: bool,
    escaped: bool,
}

impl Brackets {
    /// The place of the first bracket that `wanted` picks, given the bracket and the depth after it.
    fn find(&mut self, chunk: &[u8], wanted: impl Fn(u8, isize) -> bool) -> Option<usize> {
        for (place, &byte) in chunk.iter().enumerate() {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'{' | b'[' | b'}' | b']' if !self.in_string => {
                    self.depth += if matches!(byte, b'{' | b'[') { 1 } else { -1 };
                    if wanted(byte, self.depth) {
                        return Some(place);
                    }
                }
                _ => {}
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use http::Response;
    use serde_json::json;

    use super::*;

    async fn read(text: &str) -> Result<(Vec<Value>, String)> {
        let response = Response::new(text.as_bytes().to_vec().into());
        let (mut page, mut objects) = (Page::begin(Incoming::new(response)).await?, Vec::new());
        while let Some(object) = page.next().await? {
            objects.push(parse_within(&object, usize::MAX)?.0);
        }
        Ok((objects, page.finish().await?.version))
    }

    fn awkward() -> Value {
        json!({"a": ["]", "}", "\"}", "\\", {"[": []}], "b": "\\\"{"})
    }

    #[tokio::test]
    async fn a_page_gives_its_objects_and_version_in_any_layout() {
        let objects = vec![awkward(), json!({}), awkward()];
        let (items, metadata) = (json!(objects), r#"{"resourceVersion":"7","x":"["}"#);
        for text in [
            format!(r#"{{"metadata":{metadata},"items":{items}}}"#),
            format!("{{\n \"items\": {items:#},\n \"metadata\": {metadata}\n}}\n"),
        ] {
            assert_eq!(read(&text).await.unwrap(), (objects.clone(), "7".into()));
        }
        for none in ["null", "[]", "[ ]"] {
            let text = format!(r#"{{"metadata":{metadata},"items":{none}}}"#);
            assert_eq!(read(&text).await.unwrap(), (Vec::new(), "7".into()));
        }
    }

    #[tokio::test]
    async fn a_page_that_is_cut_short_anywhere_is_an_error() {
        let text = format!(r#"{{"metadata":{{}},"items":[{0},{0}]}}"#, awkward());
        for length in 0..text.len() {
            assert!(read(&text[..length]).await.is_err(), "{length} bytes");
        }
    }

    #[test]
    fn an_object_ends_at_the_same_place_however_it_is_chunked() {
        let text = awkward().to_string();
        for size in 1..=text.len() {
            let mut brackets = Brackets::default();
            let mut chunks = text.as_bytes().chunks(size).enumerate();
            let end = chunks.find_map(|(n, chunk)| {
                Some(n * size + brackets.find(chunk, |_, depth| depth <= 0)?)
            });
            assert_eq!(end, Some(text.len() - 1), "chunks of {size}");
        }
    }
}
