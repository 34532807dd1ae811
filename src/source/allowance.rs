//! The memory that one namespace's sources may take. A hash is kept of each key, so tiny keys cost ten times their size.

use super::{Content, Reading};

/// A source up to this size always has room, so that large ones cannot crowd it out.
const SMALL: usize = 32 << 10;
const ALLOWANCE: usize = 16 << 20;
/// Roughly what an entry takes besides its text.
const ENTRY: usize = 80;

impl Content {
    fn memory(&self) -> usize {
        let keys = self.values().keys().map(String::len);
        let metadata = self.labels.iter().chain(&self.marks);
        let metadata = metadata.map(|(key, text)| key.len() + text.len());
        keys.chain(metadata).map(|text| text + ENTRY).sum()
    }
}

impl Reading {
    /// What it takes of the allowance.
    fn share(&self) -> usize {
        match self {
            Self::Present(content) => Some(content.memory()).filter(|size| *size > SMALL),
            _ => None,
        }
        .unwrap_or_default()
    }

    /// This reading, or a failure if it has no room beside the `others` of its namespace.
    #[must_use]
    pub fn if_room<'a>(self, others: impl Iterator<Item = &'a Self>) -> Self {
        let own = self.share();
        if own == 0 || own + others.map(Self::share).sum::<usize>() <= ALLOWANCE {
            return self;
        }
        Self::Failed(format!(
            "the large sources of this namespace have too many keys together; restamp keeps {} MiB of them, \
             which is about 180,000",
            ALLOWANCE >> 20
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_keys(count: usize) -> Reading {
        let keys = (0..count).map(|n| (format!("{n:06}"), [0; 32]));
        Reading::Present(Content::from_hashes(keys).into())
    }

    #[test]
    fn large_sources_share_an_allowance_and_small_ones_always_fit() {
        let (small, large) = (with_keys(300), with_keys(10_000));
        let fits = |reading: &Reading, others: usize| {
            let others = std::iter::repeat_n(&large, others);
            matches!(reading.clone().if_room(others), Reading::Present(_))
        };
        assert!(fits(&large, 17) && !fits(&large, 20));
        assert!(fits(&small, 20));
    }
}
