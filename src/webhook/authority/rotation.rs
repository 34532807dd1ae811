//! When to trust, use and drop a CA, so that every replica's certificate is trusted at every moment.
//!
//! ```text
//!   a new CA is stored     it joins the bundle     replicas sign with it     the old CA leaves the bundle
//!   -------|----------------------|---- 3 rounds ----------|------- 9 rounds ------------|--------->
//! ```
//!
//! Each replica follows this by itself, counting from when it first saw the new CA in the bundle.

use std::time::Duration;

use jiff::Timestamp;

use super::pki::{Ca, Certificate};

/// Time for every API server to load the new bundle.
const ROUNDS_BEFORE_USE: u32 = 3;
/// Time for every other replica to have moved to the new CA as well.
const ROUNDS_BEFORE_PRUNING: u32 = 12;
/// Keeps a Secret that is emptied over and over from growing the bundle without end.
const MAX_BUNDLE: usize = 16;

/// One replica's view of the rotation.
pub struct Rotation {
    pub lifetime: Duration,
    /// The CA behind the certificate that this replica serves.
    signer: Option<Ca>,
    /// The stored CA, and since when the bundle has had it.
    trusted: Option<(Certificate, Timestamp)>,
}

impl Rotation {
    pub fn new(lifetime: Duration) -> Self {
        Self {
            lifetime,
            signer: None,
            trusted: None,
        }
    }

    /// The time between looks at the cluster: short enough for a whole rotation to fit in a CA's last third.
    pub fn round(&self) -> Duration {
        (self.lifetime / 60).min(Duration::from_secs(10))
    }

    pub fn is_due(&self, stored: &Ca, now: Timestamp) -> bool {
        stored.expires.duration_since(now).as_secs_f64() <= self.lifetime.as_secs_f64() / 3.0
    }

    /// What the bundle should hold, given what it holds now.
    pub fn bundle(
        &mut self,
        stored: &Ca,
        published: &[Certificate],
        now: Timestamp,
    ) -> Vec<Certificate> {
        self.trusted.take_if(|(certificate, _)| {
            *certificate != stored.certificate || !published.contains(certificate)
        });
        let mut bundle = Vec::new();
        if !self.trusted_for(ROUNDS_BEFORE_PRUNING, now) {
            bundle.extend_from_slice(published);
        }
        for ca in self.signer.iter().chain([stored]) {
            if !bundle.contains(&ca.certificate) {
                bundle.push(ca.certificate.clone());
            }
        }
        bundle.split_off(bundle.len().saturating_sub(MAX_BUNDLE))
    }

    /// The CA to sign with, once the result of [`Self::bundle`] has been published.
    pub fn signer(&mut self, stored: &Ca, now: Timestamp) -> &Ca {
        self.trusted
            .get_or_insert_with(|| (stored.certificate.clone(), now));
        let settled = self.trusted_for(ROUNDS_BEFORE_USE, now);
        self.signer
            .take_if(|signer| settled || signer.expires <= now);
        self.signer.get_or_insert_with(|| stored.clone())
    }

    fn trusted_for(&self, rounds: u32, now: Timestamp) -> bool {
        let needed = (self.round() * rounds).as_secs_f64();
        self.trusted
            .as_ref()
            .is_some_and(|(_, since)| now.duration_since(*since).as_secs_f64() >= needed)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LIFETIME: Duration = Duration::from_mins(1);

    /// A Secret, a bundle and a clock, with CAs that are only names.
    struct World {
        now: Timestamp,
        stored: Option<Ca>,
        bundle: Vec<Certificate>,
        made: u32,
    }

    impl World {
        fn new() -> Self {
            Self {
                now: Timestamp::UNIX_EPOCH,
                stored: None,
                bundle: Vec::new(),
                made: 0,
            }
        }

        fn round(&mut self, replica: &mut Rotation) -> Ca {
            self.stored
                .take_if(|stored| replica.is_due(stored, self.now));
            let stored = self.stored.get_or_insert_with(|| {
                self.made += 1;
                let certificate = self.made.to_be_bytes().to_vec().into();
                Ca {
                    certificate,
                    key_pem: String::new(),
                    expires: self.now + LIFETIME,
                }
            });
            self.bundle = replica.bundle(stored, &self.bundle, self.now);
            replica.signer(stored, self.now).clone()
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 64, ..ProptestConfig::default() })]

        /// Replicas take turns unevenly, the API server lags two rounds behind, and the Secret is sometimes emptied.
        #[test]
        fn every_replica_is_always_trusted(seconds in prop::collection::vec((0..8_u8, 0..40_u8), 300)) {
            let mut world = World::new();
            let mut replicas = [(); 3].map(|()| Rotation::new(LIFETIME));
            let mut serving = replicas.each_mut().map(|replica| world.round(replica));
            let mut loaded = vec![world.bundle.clone(); 2];
            for (second, (awake, luck)) in seconds.into_iter().enumerate() {
                world.now += Duration::from_secs(1);
                if luck == 0 {
                    world.stored = None;
                }
                for (index, replica) in replicas.iter_mut().enumerate() {
                    if awake & (1 << index) != 0 || second % 3 == index {
                        serving[index] = world.round(replica);
                    }
                }
                loaded.push(world.bundle.clone());
                for ca in &serving {
                    prop_assert!(ca.expires > world.now);
                    prop_assert!(loaded[second..].iter().all(|bundle| bundle.contains(&ca.certificate)));
                }
            }
            prop_assert!(world.made >= 7);
        }
    }

    #[test]
    fn a_foreign_ca_overlaps_and_then_goes() {
        let (mut world, mut replica) = (World::new(), Rotation::new(LIFETIME));
        world.bundle = vec![b"foreign".to_vec().into()];
        let ours = world.round(&mut replica);
        assert_eq!(world.bundle.len(), 2);
        world.now += replica.round() * ROUNDS_BEFORE_PRUNING;
        world.round(&mut replica);
        assert_eq!(world.bundle, [ours.certificate]);
    }

    #[test]
    fn a_bundle_wiped_in_mid_rotation_gets_both_cas_back() {
        let (mut world, mut replica) = (World::new(), Rotation::new(LIFETIME));
        let old = world.round(&mut replica);
        world.stored = None;
        world.round(&mut replica);
        let both = std::mem::take(&mut world.bundle);
        world.now += replica.round() * ROUNDS_BEFORE_USE;
        assert_eq!(
            world.round(&mut replica).certificate,
            old.certificate,
            "the wait starts again"
        );
        assert_eq!(world.bundle, both);
    }

    #[test]
    fn an_expired_ca_is_left_at_once() {
        let (mut world, mut replica) = (World::new(), Rotation::new(LIFETIME));
        world.round(&mut replica);
        world.now += LIFETIME * 2;
        assert!(world.round(&mut replica).expires > world.now);
    }
}
