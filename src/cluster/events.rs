//! Kubernetes Events. They are core Events, because a namespace's admin may grant those and not `events.k8s.io`.

use jiff::Timestamp;
use serde_json::json;

use super::{Cluster, Resource, Result};
use crate::workload::{MANAGER, Workload};

const MAX_MESSAGE: usize = 1000;

impl Cluster {
    /// Each call makes an Event of its own, so a second restart never hides behind the first one's message.
    pub async fn publish(&self, workload: &Workload, reason: &str, warns: bool, message: &str) -> Result<()> {
        let now = format!("{:.0}", Timestamp::now());
        let name = &workload.id.name;
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "generateName": format!("{}-", name[..name.floor_char_boundary(50)].trim_end_matches('.')) },
            "involvedObject": {
                "apiVersion": workload.api_version,
                "kind": workload.id.kind.name,
                "namespace": workload.namespace,
                "name": name,
                "uid": workload.uid,
            },
            "type": if warns { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message[..message.floor_char_boundary(MAX_MESSAGE)],
            "source": { "component": MANAGER },
            "reportingComponent": MANAGER,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        self.create(&Resource::EVENTS.all(Some(&workload.namespace)), &event, MANAGER).await.map(drop)
    }
}
