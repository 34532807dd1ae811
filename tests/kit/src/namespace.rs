//! One test's namespace: its objects, and the programs that run against it.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::api::{collection_path, items, object_path, text};
use crate::process::{read, tail};
use crate::{Api, Cluster, ENABLED, Object, Reply, Run, Tool, cluster, eventually, scratch, until};

/// A namespace, labelled `restamp.dev/enabled=true` at first. If the test fails, it prints its servers' logs.
///
/// It is not deleted afterwards, which would keep the API server busy for longer than most tests do.
pub struct Namespace {
    name: String,
    cluster: Cluster,
    restamp: PathBuf,
    kubeconfig: PathBuf,
    logs: Mutex<Vec<(String, PathBuf)>>,
}

impl Namespace {
    /// A new namespace named after the running test. `restamp` is the path of the binary under test.
    pub fn new(cluster: &Cluster, restamp: impl Into<PathBuf>) -> Self {
        let thread = std::thread::current();
        let test = thread
            .name()
            .and_then(|name| name.rsplit("::").next())
            .unwrap_or("test");
        let stem: String = test
            .chars()
            .filter(char::is_ascii_alphanumeric)
            .take(24)
            .collect();
        Self::named(
            cluster,
            restamp,
            &format!("t{}-{}", scratch::serial(), stem.to_lowercase()),
        )
    }

    pub fn named(cluster: &Cluster, restamp: impl Into<PathBuf>, name: &str) -> Self {
        let namespace = Self {
            name: name.into(),
            cluster: cluster.clone(),
            restamp: restamp.into(),
            kubeconfig: cluster.kubeconfig(name),
            logs: Mutex::default(),
        };
        namespace.create(&namespace.object().label(ENABLED, "true"));
        namespace
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn api(&self) -> &Api {
        self.cluster.api()
    }

    /// An administrator's kubeconfig, with this namespace as its default.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The Namespace object itself, to get or patch.
    pub fn object(&self) -> Object {
        Object::new("v1", "Namespace", &self.name)
    }

    /// Sets or removes one of the namespace's labels.
    #[track_caller]
    pub fn label(&self, key: &str, value: Option<&str>) {
        self.patch(
            &self.object(),
            &json!({"metadata": {"labels": {key: value}}}),
        );
    }

    /// The URL path of an object in this namespace.
    pub fn path(&self, object: &Object) -> String {
        object_path(&self.name, object)
    }

    /// Tries to create an object. `query` is empty, or such as `dryRun=All`.
    #[track_caller]
    pub fn post(&self, object: &Object, query: &str) -> Reply {
        let path = collection_path(&self.name, object.api_version(), object.kind());
        self.api()
            .request("POST", &format!("{path}?{query}"), object)
    }

    #[track_caller]
    pub fn create(&self, object: &Object) -> Object {
        Object(self.post(object, "").json())
    }

    #[track_caller]
    pub fn create_all<'a>(&self, objects: impl IntoIterator<Item = &'a Object>) {
        for object in objects {
            self.create(object);
        }
    }

    /// Applies on the server, as field manager `test`.
    #[track_caller]
    pub fn apply(&self, object: &Object) -> Object {
        Object(
            self.api()
                .apply(&self.name, object, "fieldManager=test")
                .json(),
        )
    }

    #[track_caller]
    pub fn replace(&self, object: &Object) -> Object {
        Object(self.api().request("PUT", &self.path(object), object).json())
    }

    /// Sends a merge patch.
    #[track_caller]
    pub fn patch(&self, object: &Object, patch: &Value) -> Object {
        Object(
            self.api()
                .request("PATCH", &self.path(object), patch)
                .json(),
        )
    }

    /// Sets or removes one annotation of a live object.
    #[track_caller]
    pub fn annotate(&self, object: &Object, key: &str, value: Option<&str>) -> Object {
        self.patch(object, &json!({"metadata": {"annotations": {key: value}}}))
    }

    /// Sets one key of a live ConfigMap or Secret.
    #[track_caller]
    pub fn set(&self, source: &Object, key: &str, value: &str) {
        self.patch(
            source,
            &Object::new("v1", source.kind(), source.name()).key(key, value),
        );
    }

    /// Removes one key of a live ConfigMap or Secret.
    #[track_caller]
    pub fn unset(&self, source: &Object, key: &str) {
        self.patch(source, &json!({"data": {key: null}}));
    }

    #[track_caller]
    pub fn delete(&self, object: &Object) {
        self.api()
            .request(
                "DELETE",
                &self.path(object),
                &json!({"propagationPolicy": "Background"}),
            )
            .json();
    }

    #[track_caller]
    pub fn find(&self, object: &Object) -> Option<Object> {
        let reply = self.api().get(&self.path(object));
        (reply.status != 404).then(|| Object(reply.json()))
    }

    #[track_caller]
    pub fn get(&self, object: &Object) -> Object {
        Object(self.api().get(&self.path(object)).json())
    }

    #[track_caller]
    pub fn list(&self, api_version: &str, kind: &str) -> Vec<Object> {
        let list = self
            .api()
            .get(&collection_path(&self.name, api_version, kind))
            .json();
        let typed = |item: &Value| {
            Object(item.clone())
                .with("/apiVersion", api_version)
                .with("/kind", kind)
        };
        items(&list["items"]).iter().map(typed).collect()
    }

    /// Waits until the live object meets a condition, and returns it.
    #[track_caller]
    pub fn wait_for(
        &self,
        object: &Object,
        what: &str,
        condition: impl Fn(&Object) -> bool,
    ) -> Object {
        eventually(&format!("{} {what}", object.id()), || {
            self.find(object).filter(&condition)
        })
    }

    /// The notes of the Events about an object that have this reason.
    pub fn events(&self, object: &Object, reason: &str) -> Vec<String> {
        let events = self.list("events.k8s.io/v1", "Event").into_iter();
        let about =
            |subject: &Value| subject["kind"] == object.kind() && subject["name"] == object.name();
        let matching =
            events.filter(|event| event["reason"] == reason && about(&event["regarding"]));
        matching
            .map(|event| text(&event["note"]).to_owned())
            .collect()
    }

    /// Waits for an Event about an object, with this reason and a note that mentions `topic`, and returns the note.
    #[track_caller]
    pub fn wait_for_event(&self, object: &Object, reason: &str, topic: &str) -> String {
        eventually(
            &format!(
                "a {reason} Event on {} that mentions {topic:?}",
                object.id()
            ),
            || {
                self.events(object, reason)
                    .into_iter()
                    .find(|note| note.to_lowercase().contains(&topic.to_lowercase()))
            },
        )
    }

    /// The restamp binary, as an administrator whose default namespace is this one.
    pub fn restamp(&self, args: &[&str]) -> Run {
        Run::new(&self.restamp)
            .env("KUBECONFIG", &self.kubeconfig)
            .args(args)
    }

    /// Real kubectl. It costs far more than the methods above, so keep it for tests that are about kubectl.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> Run {
        self.tool(Tool::Kubectl).args(args)
    }

    #[track_caller]
    pub fn helm(&self, args: &[&str]) -> Run {
        self.tool(Tool::Helm).args(args)
    }

    #[track_caller]
    pub fn tool(&self, tool: Tool) -> Run {
        let program = tool.find().unwrap_or_else(|error| panic!("{error:#}"));
        cluster::go(&program).env("KUBECONFIG", &self.kubeconfig)
    }

    /// One workload's item from `restamp status -o json`.
    #[track_caller]
    pub fn status(&self, workload: &Object) -> Value {
        self.restamp(&["status", &workload.id(), "-o", "json"])
            .output()
            .json()["items"][0]
            .take()
    }

    /// Waits for `restamp status` to give a workload this state, and returns its item.
    #[track_caller]
    pub fn wait_for_state(&self, workload: &Object, state: &str) -> Value {
        let mut item = Value::Null;
        let reached = crate::wait::poll(|| {
            item = self.status(workload);
            (item["state"] == state).then_some(())
        });
        assert!(
            reached.is_some(),
            "{} never became {state}: {item:#}",
            workload.id()
        );
        item
    }

    /// Deletes the namespace, and waits until it is gone.
    #[track_caller]
    pub fn remove(&self) {
        self.delete(&self.object());
        until("the namespace to go", || {
            self.find(&self.object()).is_none()
        });
    }

    pub(crate) fn keep_log(&self, title: String, path: &Path) {
        self.logs
            .lock()
            .expect("an unpoisoned lock")
            .push((title, path.into()));
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (title, path) in self.logs.get_mut().into_iter().flatten() {
                eprintln!(
                    "--- the end of the log of {title}\n{}",
                    tail(&read(path), 40)
                );
            }
        }
    }
}
