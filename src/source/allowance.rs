//! The memory that one namespace's sources may take. A hash is kept of each key, so tiny keys cost ten times their size.

use super::{Content, Reading};

/// Sources up to this size have an allowance of their own, so that large ones cannot crowd them out.
const SMALL: usize = 32 << 10;
const FOR_LARGE: usize = 16 << 20;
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

/// The bytes that a namespace's small sources take, and its large ones.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    small: usize,
    large: usize,
}

impl Allowance {
    fn of(reading: Option<&Reading>) -> Self {
        match reading {
            Some(Reading::Present(content)) => match content.memory() {
                small @ ..=SMALL => Self { small, large: 0 },
                large => Self { small: 0, large },
            },
            _ => Self::default(),
        }
    }

    /// Takes note that `new` has taken the place of `old`.
    pub fn exchange(&mut self, old: Option<&Reading>, new: Option<&Reading>) {
        let (old, new) = (Self::of(old), Self::of(new));
        self.small = self.small + new.small - old.small;
        self.large = self.large + new.large - old.large;
    }

    /// Fails if there is no room for `new` in the place of `old`. The small sources may take `for_small` bytes.
    pub fn check(
        mut self,
        old: Option<&Reading>,
        new: &Reading,
        for_small: usize,
    ) -> Result<(), String> {
        self.exchange(old, Some(new));
        if self.large > FOR_LARGE {
            return Err(format!(
                "the large sources of this namespace have too many keys together; restamp keeps {} MiB of them, \
                 which is about 180,000",
                FOR_LARGE >> 20
            ));
        }
        if self.small > for_small {
            return Err(format!(
                "the sources of this namespace have too many keys together; --namespace-memory allows {} MiB of them",
                for_small >> 20
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEBIBYTE: usize = 1 << 20;

    fn with_keys(count: usize) -> Reading {
        let keys = (0..count).map(|n| (format!("{n:06}"), [0; 32]));
        Reading::Present(Content::from_hashes(keys).into())
    }

    /// Adds `reading` for as long as it fits, and returns how often that was.
    fn fill(allowance: &mut Allowance, reading: &Reading) -> usize {
        let mut count = 0;
        while allowance.check(None, reading, MEBIBYTE).is_ok() {
            allowance.exchange(None, Some(reading));
            count += 1;
        }
        count
    }

    #[test]
    fn large_sources_share_one_allowance_and_small_ones_another() {
        let (small, large, mut allowance) =
            (with_keys(300), with_keys(10_000), Allowance::default());
        assert_eq!(fill(&mut allowance, &large), 19);
        assert_eq!(fill(&mut allowance, &small), 40);
        assert_eq!(allowance.check(Some(&small), &small, MEBIBYTE), Ok(()));
        allowance.exchange(Some(&small), None);
        assert_eq!(fill(&mut allowance, &small), 1);
    }
}
