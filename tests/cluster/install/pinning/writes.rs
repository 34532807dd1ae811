//! What the chart's roles and its validating policy together let restamp write.

use restamp_kit::{
    KEY, Namespace, Object, Reply, Value,
    api::{collection_path, text},
    config_map,
    http::Client,
    json, secret, until,
};

use crate::{copies::copy_of, install::Release};

/// One of the release's service accounts, writing in a namespace.
struct Writer<'a> {
    client: Client,
    ns: &'a Namespace,
}

impl<'a> Writer<'a> {
    fn new(release: &Release, component: &str, ns: &'a Namespace) -> Self {
        let account = Object::new("v1", "ServiceAccount", &format!("restamp-{component}"));
        let path = format!("{}/token", release.home.path(&account));
        let issued = ns.api().request("POST", &path, &json!({"spec": {}})).json();
        let client = Client::new(ns.cluster().url(), Some(ns.cluster().ca_pem()))
            .with_token(text(&issued["status"]["token"]));
        Self { client, ns }
    }

    fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Reply {
        let body = body.to_string();
        let reply = self
            .client
            .send(method, path, content_type, body.as_bytes());
        reply.unwrap()
    }

    fn create(&self, object: &Object, query: &str) -> Reply {
        let path = collection_path(self.ns.name(), "v1", object.kind());
        self.send(
            "POST",
            &format!("{path}?{query}"),
            "application/json",
            object,
        )
    }

    fn patch(&self, object: &Object, patch: &Value) -> Reply {
        let path = self.ns.path(object);
        self.send("PATCH", &path, "application/merge-patch+json", patch)
    }

    fn delete(&self, object: &Object) -> Reply {
        self.send(
            "DELETE",
            &self.ns.path(object),
            "application/json",
            &json!({}),
        )
    }
}

#[track_caller]
fn allowed(reply: &Reply) {
    assert!(reply.is_success(), "{reply:?}");
}

#[track_caller]
fn refused(reply: &Reply, by: &str) {
    assert!(reply.status == 403 && reply.body.contains(by), "{reply:?}");
}

#[test]
fn the_new_rights_reach_only_copies_and_the_old_writes_still_work() {
    const POLICY: &str = "only its own copies";
    let values = json!({"pinning": {"enabled": true, "secrets": true}, "daemon": {"history": {"secrets": true}}});
    let release = Release::install(&values);
    let team = &release.team;
    if !release
        .objects
        .iter()
        .any(|object| object.kind() == "ValidatingAdmissionPolicy")
    {
        assert_eq!(team.api().get("/version").json()["minor"], "29");
        return;
    }
    let webhook = Writer::new(&release, "webhook", team);
    let daemon = Writer::new(&release, "daemon", team);
    until("the policy to be in force", || {
        let reply = daemon.create(&config_map("mine", &[]), "dryRun=All");
        reply.body.contains(POLICY)
    });

    let touch = json!({"metadata": {"annotations": {"a": "b"}}});
    for source in [
        config_map("app", &[("a", "1")]),
        secret("db", &[("a", "1")]),
    ] {
        let copy = Object(copy_of(&source).object().clone());
        for writer in [&webhook, &daemon] {
            allowed(&writer.create(&copy, "dryRun=All"));
            for wrong in [
                source.clone(),
                copy.clone().with("/metadata/name", "restamp-pin-mine"),
                copy.clone().with("/immutable", false),
                copy.clone().with("/metadata/labels", json!({})),
            ] {
                refused(&writer.create(&wrong, ""), POLICY);
            }
        }
        team.create(&source);
        refused(&daemon.patch(&source, &touch), POLICY);
        refused(&daemon.delete(&source), POLICY);

        // A user's object does not become a copy by a patch.
        let lookalike = team.create(&copy.clone().with("/immutable", false));
        refused(
            &daemon.patch(&lookalike, &json!({"immutable": true})),
            POLICY,
        );
        refused(&daemon.delete(&lookalike), POLICY);
        team.delete(&lookalike);

        allowed(&webhook.create(&copy, ""));
        refused(&webhook.patch(&copy, &touch), "cannot patch");
        refused(&webhook.delete(&copy), "cannot delete");
        allowed(&daemon.patch(&copy, &touch));
        refused(
            &daemon.patch(&copy, &json!({"metadata": {"labels": null}})),
            POLICY,
        );
        allowed(&daemon.delete(&copy));
    }
    let token = Object(copy_of(&secret("db", &[])).object().clone())
        .with("/type", "kubernetes.io/service-account-token")
        .annotate("kubernetes.io/service-account.name", "default");
    refused(&daemon.create(&token, ""), POLICY);
    refused(&webhook.create(&secret(KEY, &[]), ""), POLICY);

    // The webhook cannot serve without writing its CA Secret, nor the daemon restart for a Secret without its key.
    let _servers = (release.webhook(), release.launch("daemon").0.start());
    team.wait_for_key();
    let web = restamp_kit::deployment("web").env_from(&secret("db", &[]));
    team.create(&web);
    until("a snapshot of the Secret", || {
        let secrets = team.list("v1", "Secret");
        secrets
            .iter()
            .any(|found| found.name().starts_with("restamp-snapshot-"))
    });
    refused(&daemon.delete(&secret(KEY, &[])), POLICY);
}
