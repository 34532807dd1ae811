//! What one run may read, over all of its files. `docs/limits.md` states the figures.

pub(super) const MAX_BYTES: usize = 128 << 20;
const MAX_NODES: usize = 5_000_000;
const MAX_DOCUMENTS: usize = 100_000;
const MAX_DEPTH: usize = 100;
/// What anchors and aliases may copy within one document.
const MAX_COPIED: Size = Size {
    nodes: 500_000,
    bytes: 32 << 20,
};

#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub nodes: usize,
    pub bytes: usize,
}

impl Size {
    pub fn add(&mut self, other: Self) {
        self.nodes += other.nodes;
        self.bytes += other.bytes;
    }
}

/// How much has been read so far. Each part is paid for before it is built.
#[derive(Default)]
pub struct Budget {
    total: Size,
    copied: Size,
    documents: usize,
}

impl Budget {
    pub(super) fn spend(&mut self, size: Size) -> Result<(), String> {
        self.total.add(size);
        if self.total.bytes > MAX_BYTES {
            return Err(format!(
                "the input is larger than the limit of {} MiB",
                MAX_BYTES >> 20
            ));
        }
        if self.total.nodes > MAX_NODES {
            return Err(format!(
                "the input has more than the limit of {MAX_NODES} keys and values"
            ));
        }
        Ok(())
    }

    pub(super) fn refund(&mut self, nodes: usize) {
        self.total.nodes -= nodes;
    }

    pub(super) fn copy(&mut self, size: Size) -> Result<(), String> {
        self.copied.add(size);
        let Size { nodes, bytes } = MAX_COPIED;
        if self.copied.nodes > nodes || self.copied.bytes > bytes {
            return Err(format!(
                "aliases expand past the limit of {nodes} values or {} MiB a document",
                bytes >> 20
            ));
        }
        self.spend(size)
    }

    pub(super) fn begin_document(&mut self) -> Result<(), String> {
        self.documents += 1;
        self.copied = Size::default();
        if self.documents > MAX_DOCUMENTS {
            return Err(format!(
                "the input has more than the limit of {MAX_DOCUMENTS} documents"
            ));
        }
        Ok(())
    }
}

pub(super) fn check_depth(depth: usize) -> Result<(), String> {
    if depth > MAX_DEPTH {
        Err(format!(
            "values nest deeper than the limit of {MAX_DEPTH} levels"
        ))
    } else {
        Ok(())
    }
}
