//! Live reads of namespaces, sources and keys. The webhook, the daemon and the CLI all read through these.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::json;

use super::{Cluster, Error, MANAGED_BY, Resource, Result};
use crate::{
    history::journal,
    policy::Scope,
    source::{
        Content, KEY_FIELD, KEY_SECRET, Key, Keyring, PodTimes, Reading, Readings, Report,
        SourceId, SourceKind,
    },
    workload::{MANAGER, Pod},
};

/// Each read under way takes a connection.
const CONCURRENT_READS: usize = 16;

impl Cluster {
    pub async fn scope(&self, namespace: &str) -> Result<Scope> {
        Ok(Scope::read(
            self.get(&Resource::NAMESPACES.global(namespace))
                .await?
                .as_ref(),
        ))
    }

    /// `Unseen` for a source that is not in the API.
    pub async fn source(&self, namespace: &str, id: &SourceId) -> Result<Reading> {
        self.source_with(namespace, id, drop).await
    }

    /// The same, and `keep` gets the very object that was hashed.
    pub async fn source_with(
        &self,
        namespace: &str,
        id: &SourceId,
        keep: impl FnOnce(serde_json::Value),
    ) -> Result<Reading> {
        if id.kind() == SourceKind::SecretProviderClass {
            let of_class = |status: &serde_json::Value| {
                status["status"]["secretProviderClassName"] == id.name()
            };
            return match self
                .list_whole(&Resource::CSI_STATUSES.all(Some(namespace)), of_class)
                .await
            {
                Ok(statuses) => self.csi_reports(namespace, id.name(), &statuses).await,
                // Without the driver, or without the right to see it, other changes are still delivered.
                Err(error) if error.is_not_found() || error.is_forbidden() => Ok(Reading::Unseen),
                Err(error) => Err(error),
            };
        }
        let Some(plural) = id.kind().plural() else {
            return Ok(Reading::Unseen);
        };
        let Some(object) = self
            .get(&Resource::v1("", plural).one(namespace, id.name()))
            .await?
        else {
            return Ok(Reading::Absent);
        };
        let content = Content::read(id.kind(), &object).map_err(|_| Error::Unreadable)?;
        keep(object);
        Ok(Reading::Present(Arc::new(content)))
    }

    /// What the CSI driver's statuses say of `class`. Pods are listed only if a status may have outlived its own.
    async fn csi_reports(
        &self,
        namespace: &str,
        class: &str,
        statuses: &[serde_json::Value],
    ) -> Result<Reading> {
        let mut returning = BTreeMap::new();
        if statuses.iter().any(|it| Report::may_be_reused(class, it)) {
            let path =
                Resource::PODS.matching(Some(namespace), "statefulset.kubernetes.io/pod-name");
            let times = |object: serde_json::Value| {
                let Pod {
                    name,
                    created,
                    starts,
                    ..
                } = Pod::read(&object)?;
                let started = starts.into_iter().min();
                Some((name, PodTimes { created, started }))
            };
            match self.list(&path, times).await {
                // Every update then counts as a rotation, because a needless restart is better than a missed one.
                Err(error) if error.is_forbidden() => {}
                pods => returning.extend(pods?),
            }
        }
        Ok(Reading::Reports(Report::of_class(
            class, statuses, &returning,
        )))
    }

    /// Reads `ids` concurrently, with the key if one of them needs it. What fails is `Failed`, and stops nothing else.
    pub async fn sources(&self, namespace: &str, ids: BTreeSet<SourceId>) -> (Readings, Keyring) {
        let keyed = ids.iter().any(|id| id.kind().keyed());
        let key = async {
            if keyed {
                self.keyring(namespace).await
            } else {
                Keyring::default()
            }
        };
        let read = |id: SourceId| async move {
            let reading = self
                .source(namespace, &id)
                .await
                .unwrap_or_else(|error| Reading::Failed(error.to_string()));
            (id, reading)
        };
        tokio::join!(
            stream::iter(ids)
                .map(read)
                .buffer_unordered(CONCURRENT_READS)
                .collect(),
            key
        )
    }

    /// The name of every source of a kind.
    pub async fn source_names(
        &self,
        namespace: &str,
        kind: SourceKind,
    ) -> Result<BTreeSet<SourceId>> {
        let Some(plural) = kind.plural() else {
            return Ok(BTreeSet::new());
        };
        let id =
            |object: serde_json::Value| SourceId::new(kind, object["metadata"]["name"].as_str()?);
        Ok(self
            .list_metadata(&Resource::v1("", plural).all(Some(namespace)), id)
            .await?
            .into_iter()
            .collect())
    }

    /// The object that holds a source's journal. It is listed, since the daemon has no right to get one.
    pub async fn journal(
        &self,
        namespace: &str,
        id: &SourceId,
    ) -> Result<Option<serde_json::Value>> {
        let all = Resource::REVISIONS.all(Some(namespace));
        let path = format!("{all}?fieldSelector=metadata.name%3D{}", journal::name(id));
        Ok(self.list(&path, Some).await?.pop())
    }

    pub async fn key(&self, namespace: &str) -> Result<Option<Key>> {
        let Some(secret) = self
            .get(&Resource::SECRETS.one(namespace, KEY_SECRET))
            .await?
        else {
            return Ok(None);
        };
        let bytes = secret["data"][KEY_FIELD]
            .as_str()
            .and_then(|text| BASE64_STANDARD.decode(text).ok());
        let unusable = || {
            Error::Other(format!(
                "Secret {KEY_SECRET} has no usable {KEY_FIELD:?}; delete it to get a new one"
            ))
        };
        bytes
            .as_deref()
            .and_then(Key::new)
            .map(Some)
            .ok_or_else(unusable)
    }

    pub async fn keyring(&self, namespace: &str) -> Keyring {
        match self.key(namespace).await {
            Ok(Some(key)) => Keyring::new(Ok(key)),
            Ok(None) => Keyring::default(),
            Err(error) => Keyring::new(Err(error.to_string())),
        }
    }

    /// Creates the key, or `pretends` to. An apply, unlike a create, can be granted for one name alone. The Secret is
    /// immutable, so the loser of a race fails here, and reads the winner's key on its next try.
    pub async fn make_key(&self, namespace: &str, pretends: bool) -> Result<Key> {
        let mut bytes = [0; Key::LENGTH];
        let random = SystemRandom::new().fill(&mut bytes).ok();
        let key = random
            .and_then(|()| Key::new(&bytes))
            .ok_or(Error::Other("the system has no randomness".to_owned()))?;
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": { "name": KEY_SECRET, "labels": { MANAGED_BY.0: MANAGED_BY.1 } },
            "immutable": true,
            "data": { KEY_FIELD: BASE64_STANDARD.encode(bytes) },
        });
        if !pretends {
            self.apply(
                &Resource::SECRETS.one(namespace, KEY_SECRET),
                &secret,
                MANAGER,
            )
            .await?;
        }
        Ok(key)
    }
}
