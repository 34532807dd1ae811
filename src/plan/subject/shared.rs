//! Keeping one copy of a policy that many workloads have. Most have the same few, and each takes most of a kilobyte.

use std::{
    cell::RefCell,
    sync::{Arc, Weak},
};

use crate::policy::Policy;

/// Few, because a policy that is new is compared with each of them.
const REMEMBERED: usize = 16;

thread_local! {
    /// The most recently used comes first.
    static RECENT: RefCell<Vec<Weak<Policy>>> = const { RefCell::new(Vec::new()) };
}

/// `policy`, or an equal one that is still in use.
pub fn shared(policy: Arc<Policy>) -> Arc<Policy> {
    RECENT.with_borrow_mut(|recent| {
        let mut known = recent.iter().filter_map(Weak::upgrade);
        let policy = known.find(|known| *known == policy).unwrap_or(policy);
        let newest = Arc::downgrade(&policy);
        recent.retain(|other| !other.ptr_eq(&newest));
        recent.insert(0, newest);
        recent.truncate(REMEMBERED);
        policy
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        plan::Subject,
        policy::{Rules, Scope},
        workload::Kinds,
    };

    #[test]
    fn only_equal_policies_are_shared() {
        let kinds = Kinds::default();
        let kind = kinds.iter().next().unwrap();
        let [first, other, same] = [("a", "1"), ("b", "2"), ("c", "1")].map(|(name, order)| {
            let annotations = json!({"restamp.dev/order": order});
            let object = json!({"metadata": {"name": name, "annotations": annotations}});
            let subject = Subject::read(kind, &object);
            let resolved = subject.resolve(&Scope::default(), &Rules::default(), &kinds, [].iter());
            resolved.policy
        });
        assert!(Arc::ptr_eq(&first, &same));
        assert_eq!((first.order, other.order), (Some(1), Some(2)));
    }
}
