//! Service accounts with chosen permissions, and what they asked the API server for.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::api::{items, text};
use crate::{Namespace, Object, until};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// An RBAC rule. `resources` and `verbs` are separated by spaces.
pub fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let words = |list: &str| list.split_whitespace().collect::<Value>();
    json!({"apiGroups": [group], "resources": words(resources), "verbs": words(verbs)})
}

pub struct Account<'a> {
    namespace: &'a Namespace,
    name: String,
    pub kubeconfig: PathBuf,
}

impl Namespace {
    /// A service account with a Role of these rules in this namespace.
    #[track_caller]
    pub fn account(&self, name: &str, rules: &[Value]) -> Account<'_> {
        let object = self.apply(&Object::new("v1", "ServiceAccount", name));
        let request = json!({"spec": {"expirationSeconds": 86400}});
        let issued = self
            .api()
            .request("POST", &format!("{}/token", self.path(&object)), &request)
            .json();
        let kubeconfig = self
            .cluster()
            .kubeconfig_for(text(&issued["status"]["token"]), self.name());
        let account = Account {
            namespace: self,
            name: name.into(),
            kubeconfig,
        };
        account.grant(rules);
        account
    }
}

impl Account<'_> {
    /// Adds a Role with these rules, and waits until it is in force.
    #[track_caller]
    pub fn grant(&self, rules: &[Value]) {
        self.bind("Role", rules);
    }

    /// Adds a `ClusterRole` with these rules, and waits until it is in force.
    #[track_caller]
    pub fn grant_everywhere(&self, rules: &[Value]) {
        self.bind("ClusterRole", rules);
    }

    #[track_caller]
    fn bind(&self, kind: &str, rules: &[Value]) {
        let Some(rule) = rules.last() else { return };
        let (ns, name) = (
            self.namespace,
            format!("{}-{}", self.name, crate::scratch::serial()),
        );
        ns.create(&Object::new(RBAC, kind, &name).with("/rules", rules));
        let binding = Object::new(RBAC, &format!("{kind}Binding"), &name)
            .with(
                "/roleRef",
                json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name}),
            )
            .with(
                "/subjects/-",
                json!({"kind": "ServiceAccount", "name": self.name, "namespace": ns.name()}),
            );
        ns.create(&binding);

        let attributes = json!({
            "namespace": ns.name(),
            "group": rule["apiGroups"][0],
            "resource": rule["resources"][0],
            "verb": rule["verbs"][0],
            "name": items(&rule["resourceNames"]).first(),
        });
        let review = Object::new("authorization.k8s.io/v1", "SubjectAccessReview", "").with(
            "/spec",
            json!({"user": self.user(), "resourceAttributes": attributes}),
        );
        until("the role to be in force", || {
            ns.create(&review)["status"]["allowed"] == true
        });
    }

    /// Its name in the audit log.
    pub fn user(&self) -> String {
        format!(
            "system:serviceaccount:{}:{}",
            self.namespace.name(),
            self.name
        )
    }

    /// Its requests for objects so far, from the audit log: `get configmaps/app`, `list secrets/`. Asking what it may
    /// do is left out.
    pub fn requests(&self) -> Vec<String> {
        let describe = |event: &Value| {
            let object = event
                .get("objectRef")
                .filter(|object| object["resource"] != "selfsubjectaccessreviews")?;
            Some(format!(
                "{} {}/{}",
                text(&event["verb"]),
                text(&object["resource"]),
                text(&object["name"])
            ))
        };
        self.namespace
            .cluster()
            .audit(&self.user())
            .iter()
            .filter_map(describe)
            .collect()
    }
}
