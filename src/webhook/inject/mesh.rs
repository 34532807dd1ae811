//! Keeping the status port out of a service mesh's proxy, which would refuse the daemon's plain HTTP.

use serde_json::Value;

const LINKERD: &str = "config.linkerd.io/skip-inbound-ports";
/// The tap and admin ports of Linkerd's proxy. Before May 2025, its CNI plugin skipped them only for a pod with no list.
const LINKERD_OWN_PORTS: &str = "4190,4191";

/// The annotation that a mesh's injector and CNI plugin read. Then, for when its injector has come before us, the init
/// containers that set up or check the redirection, and their flag for the same list.
const MESHES: [(&str, &[&str], &str); 2] = [
    (
        "traffic.sidecar.istio.io/excludeInboundPorts",
        &["istio-init", "istio-validation"],
        "-d",
    ),
    (LINKERD, &["linkerd-init"], "--inbound-ports-to-ignore"),
];

/// `pod` must have annotations and init containers.
pub fn exempt(pod: &mut Value, port: u16) {
    let list = &mut pod["metadata"]["annotations"][LINKERD];
    if list.as_str().is_none_or(str::is_empty) {
        *list = LINKERD_OWN_PORTS.into();
    }
    for (annotation, containers, flag) in MESHES {
        add(&mut pod["metadata"]["annotations"][annotation], port);
        let all = pod["spec"]["initContainers"]
            .as_array_mut()
            .into_iter()
            .flatten();
        let theirs =
            all.filter(|container| containers.iter().any(|name| container["name"] == *name));
        for arguments in theirs.filter_map(|container| container.get_mut("args")?.as_array_mut()) {
            if let Some(list) = arguments
                .iter_mut()
                .skip_while(|argument| **argument != flag)
                .nth(1)
            {
                add(list, port);
            }
        }
    }
}

fn add(list: &mut Value, port: u16) {
    let (text, port) = (list.as_str().unwrap_or_default().trim(), port.to_string());
    if text.is_empty() {
        *list = port.into();
    } else if !text.split(',').any(|listed| listed.trim() == port) {
        *list = format!("{text},{port}").into();
    }
}
