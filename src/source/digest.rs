//! Hashes, HMAC keys, and the digest format. A change here changes the record's format version.

use std::fmt::{self, Write};

use ring::{digest, hmac};

/// The digest of no keys at all. A pod cannot tell an absent source from an empty one, and no key is needed to say so.
pub const EMPTY: &str = "empty";

pub type Hash = [u8; 32];

/// SHA-256 over `parts`, each preceded by its length as eight big-endian bytes.
pub fn hash<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> Hash {
    let mut context = digest::Context::new(&digest::SHA256);
    for part in parts {
        context.update(&(part.as_ref().len() as u64).to_be_bytes());
        context.update(part.as_ref());
    }
    finish(context)
}

/// SHA-256 of `value` as JSON, which is never held whole.
pub fn hash_json(value: &impl serde::Serialize) -> Hash {
    struct Sink(digest::Context);
    impl std::io::Write for Sink {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.update(bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut sink = Sink(digest::Context::new(&digest::SHA256));
    // The serializer writes a few bytes at a time, and each update of a digest has a cost of its own.
    let buffered = std::io::BufWriter::with_capacity(512, &mut sink);
    // Neither the sink nor a map with string keys can fail, and dropping the buffer writes its rest.
    let _ = serde_json::to_writer(buffered, value);
    finish(sink.0)
}

fn finish(context: digest::Context) -> Hash {
    let mut hash = Hash::default();
    hash.copy_from_slice(context.finish().as_ref());
    hash
}

pub fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .fold(String::with_capacity(bytes.len() * 2), |mut text, byte| {
            let _ = write!(text, "{byte:02x}");
            text
        })
}

/// A namespace's HMAC key.
#[derive(Clone)]
pub struct Key {
    id: String,
    key: hmac::Key,
}

impl Key {
    pub const LENGTH: usize = 32;

    /// `None` if `bytes` are few enough to guess.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, bytes);
        let id = hex(&hmac::sign(&key, b"restamp key id").as_ref()[..4]);
        (bytes.len() >= Self::LENGTH / 2).then_some(Self { id, key })
    }

    /// Tells keys apart in a record, and reveals nothing of them.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn sign(&self, hash: &Hash) -> String {
        hex(&hmac::sign(&self.key, hash).as_ref()[..16])
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({})", self.id)
    }
}

/// The key in use, and the one before it, with which older digests can still be recomputed.
#[derive(Clone, Debug, PartialEq)]
pub struct Keyring {
    /// The key, or why there is none.
    pub current: Result<Key, String>,
    previous: Option<Key>,
}

impl Keyring {
    pub fn new(current: Result<Key, String>) -> Self {
        Self {
            current,
            previous: None,
        }
    }

    pub fn replace(&mut self, key: Result<Key, String>) {
        if let Ok(old) = std::mem::replace(&mut self.current, key)
            && self.current.as_ref() != Ok(&old)
        {
            self.previous = Some(old);
        }
    }

    /// The newest first.
    pub fn all(&self) -> impl Iterator<Item = &Key> {
        self.current.iter().chain(&self.previous)
    }

    pub fn find(&self, id: &str) -> Option<&Key> {
        self.all().find(|key| key.id == id)
    }
}

impl Default for Keyring {
    fn default() -> Self {
        Self::new(Err(format!(
            "the namespace has no {} yet",
            super::KEY_SECRET
        )))
    }
}
