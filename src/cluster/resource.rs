//! API resources and their URLs.

use std::{borrow::Cow, fmt};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// `text` as one path segment or query value.
pub fn escape(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, RESERVED).into()
}

/// Checks the name of a namespace.
pub fn namespace_name(text: &str) -> Result<String, String> {
    let valid = text.len() <= 63 && !text.contains('.') && crate::source::valid_name(text);
    valid.then(|| text.to_owned()).ok_or_else(|| {
        "a namespace's name has up to 63 lower-case letters, digits and '-'".to_owned()
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub group: Cow<'static, str>,
    pub version: Cow<'static, str>,
    pub plural: Cow<'static, str>,
}

impl Resource {
    pub const NAMESPACES: Self = Self::v1("", "namespaces");
    pub const CONFIG_MAPS: Self = Self::v1("", "configmaps");
    pub const SECRETS: Self = Self::v1("", "secrets");
    pub const PODS: Self = Self::v1("", "pods");
    pub const QUOTAS: Self = Self::v1("", "resourcequotas");
    pub const EVENTS: Self = Self::v1("", "events");
    pub const JOBS: Self = Self::v1("batch", "jobs");
    pub const REPLICA_SETS: Self = Self::v1("apps", "replicasets");
    pub const REVISIONS: Self = Self::v1("apps", "controllerrevisions");
    pub const REGISTRATIONS: Self = Self::v1(
        "admissionregistration.k8s.io",
        "mutatingwebhookconfigurations",
    );
    pub const LEASES: Self = Self::v1("coordination.k8s.io", "leases");
    pub const CSI_STATUSES: Self = Self::v1(
        "secrets-store.csi.x-k8s.io",
        "secretproviderclasspodstatuses",
    );

    pub const fn v1(group: &'static str, plural: &'static str) -> Self {
        Self {
            group: Cow::Borrowed(group),
            version: Cow::Borrowed("v1"),
            plural: Cow::Borrowed(plural),
        }
    }

    /// As an object's `apiVersion` has it.
    pub fn api_version(&self) -> String {
        let both = format!("{}/{}", self.group, self.version);
        both.trim_start_matches('/').to_owned()
    }

    /// The collection in `namespace`, or in all.
    pub fn all(&self, namespace: Option<&str>) -> String {
        let root = if self.group.is_empty() {
            "/api".to_owned()
        } else {
            format!("/apis/{}", escape(&self.group))
        };
        let scope = namespace
            .map(|namespace| format!("/namespaces/{}", escape(namespace)))
            .unwrap_or_default();
        format!(
            "{root}/{}{scope}/{}",
            escape(&self.version),
            escape(&self.plural)
        )
    }

    /// The objects in `namespace` that match a label selector.
    pub fn matching(&self, namespace: Option<&str>, selector: &str) -> String {
        format!("{}?labelSelector={}", self.all(namespace), escape(selector))
    }

    /// A list of the one object with this name, for a caller that may list and need not be allowed to get.
    pub fn named(&self, namespace: &str, name: &str) -> String {
        let all = self.all(Some(namespace));
        format!("{all}?fieldSelector=metadata.name%3D{}", escape(name))
    }

    pub fn one(&self, namespace: &str, name: &str) -> String {
        format!("{}/{}", self.all(Some(namespace)), escape(name))
    }

    /// One object of a resource that has no namespace.
    pub fn global(&self, name: &str) -> String {
        format!("{}/{}", self.all(None), escape(name))
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group.is_empty() {
            f.write_str(&self.plural)
        } else {
            write!(f, "{}.{}", self.plural, self.group)
        }
    }
}
