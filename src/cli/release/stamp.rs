//! `restamp stamp`: a hash of each workload's config, from the sources in the same input.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, IsTerminal, Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use json_patch::PatchOperation;
use serde_json::Value;

use crate::{
    cli::output,
    cluster,
    manifest::{self, Document, Object},
    plan::{Assessment, Finding, Subject},
    policy::{Rules, Scope, value},
    record::{self, Digests},
    source::{Content, Key, Keyring, Reading, Readings, SourceId, Via},
    workload::{Kind, KindOptions, Kinds, RENDERED_HASH, template},
};

/// Public, so digests made with it keep nothing secret.
const NO_KEY: &[u8] = b"restamp unkeyed digest";
const MAX_KEY_FILE: u64 = 64 << 10;
/// kustomize renames objects first, and fixes the references to them only after its functions have run.
const EARLIER_NAMES: &str = "internal.config.kubernetes.io/previousNames";
const AFFIXES: [&str; 2] = [
    "internal.config.kubernetes.io/prefixes",
    "internal.config.kubernetes.io/suffixes",
];

#[derive(clap::Args)]
pub struct Args {
    /// A file or directory of manifests, or - for standard input, which is the default (repeatable)
    #[arg(short = 'f', long = "filename", value_name = "FILE|DIR|-")]
    files: Vec<PathBuf>,

    /// Also read the subdirectories of a directory
    #[arg(short = 'R', long)]
    recursive: bool,

    /// The namespace of objects that name none
    #[arg(short, long, value_name = "NS", value_parser = cluster::namespace_name)]
    namespace: Option<String>,

    /// Count Secrets, as HMACs under the key in this file (at least 16 bytes)
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,

    /// Count Secrets with no key, though whoever can see a workload can then test guesses at their values
    #[arg(long, conflicts_with = "key_file")]
    allow_unkeyed_secrets: bool,

    /// Fail if a required source is missing from the input, or a Secret is left out for want of a key
    #[arg(long)]
    strict: bool,

    #[command(flatten)]
    kinds: KindOptions,
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    if args.files.is_empty() {
        ensure!(
            !io::stdin().is_terminal(),
            "give manifests with -f, or on standard input"
        );
        args.files.push("-".into());
    }
    let mut documents = manifest::read(&args.files, args.recursive)?;
    let function = documents
        .iter()
        .map(Document::value)
        .find(|value| value["kind"] == "ResourceList");
    if let Some(list) = function {
        args.configure(&list["functionConfig"]["data"])
            .context("functionConfig")?;
    }
    let objects = super::objects(&documents)?;
    let mut stamper = Stamper::new(&args, &objects)?;
    // A chart may render nothing, but so does a command that failed further up the pipe.
    if objects.is_empty() {
        ensure!(
            !args.strict,
            "the input holds no objects, and --strict is set"
        );
        output::warn("the input holds no objects");
    }
    let mut patches: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for object in &objects {
        if let Some(kind) = stamper.kinds.get(object.group(), object.kind()) {
            let operation = stamper.stamp(kind, object, documents[object.index].value());
            patches.entry(object.index).or_default().extend(operation);
        }
    }
    let Stamper {
        warnings,
        incomplete,
        ..
    } = stamper;
    for warning in &warnings {
        output::warn(warning);
    }
    ensure!(
        !(args.strict && incomplete),
        "some config does not count in the hashes, and --strict is set"
    );
    for (index, patch) in patches {
        documents[index].patch(&patch)?;
    }
    Ok(io::stdout()
        .lock()
        .write_all(manifest::write(&documents).as_bytes())?)
}

impl Args {
    /// Takes the flags that a KRM function is given as the `data` of its config.
    fn configure(&mut self, data: &Value) -> anyhow::Result<()> {
        for (name, setting) in data.as_object().into_iter().flatten() {
            let text = setting
                .as_str()
                .map_or_else(|| setting.to_string(), str::to_owned);
            let boolean =
                || value::boolean(&text).map_err(|error| anyhow::anyhow!("{name}: {error}"));
            match name.as_str() {
                "allow-unkeyed-secrets" => self.allow_unkeyed_secrets = boolean()?,
                "strict" => self.strict = boolean()?,
                "key-file" => self.key_file = Some(text.into()),
                "namespace" => self.namespace = Some(text),
                _ => bail!(
                    "unknown setting {name:?}; expected key-file, allow-unkeyed-secrets, strict or namespace"
                ),
            }
        }
        Ok(())
    }
}

/// Line ends do not count, so that a key gives the same hashes however it was saved.
fn read_key(path: &Path) -> anyhow::Result<Key> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?
        .take(MAX_KEY_FILE + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_KEY_FILE,
        "it is larger than {} KiB",
        MAX_KEY_FILE >> 10
    );
    Key::new(bytes.trim_ascii_end())
        .context("a key needs at least 16 bytes; `openssl rand -hex 32` makes one")
}

/// The prefixes and the suffixes that kustomize has put on a name, the outermost overlay's last.
type Affixes = [Vec<String>; 2];

fn affixes(object: &Object<'_>) -> Affixes {
    AFFIXES.map(|key| {
        let list = object.value["metadata"]["annotations"][key]
            .as_str()
            .unwrap_or_default();
        list.split_terminator(',').map(str::to_owned).collect()
    })
}

/// What goes by one name, for each set of affixes, and whether that is still its name. Overlays of one base share names.
type Namesakes = BTreeMap<Affixes, (Arc<Content>, bool)>;
type Sources = BTreeMap<SourceId, Namesakes>;

/// The one from the reader's own overlay, or else from the nearest around it.
fn nearest<'a>(namesakes: &'a Namesakes, reader: &Affixes) -> Option<&'a Arc<Content>> {
    let rank = |(affixes, (_, current)): &(&Affixes, &(_, bool))| {
        let pairs = || affixes.iter().zip(reader);
        let related = pairs().all(|(its, own)| own.ends_with(its) || its.ends_with(own));
        (
            related,
            pairs()
                .map(|(its, own)| its.len().min(own.len()))
                .sum::<usize>(),
            *current,
        )
    };
    let (content, _) = namesakes
        .get(reader)
        .or_else(|| Some(namesakes.iter().max_by_key(rank)?.1))?;
    Some(content)
}

struct Stamper<'a> {
    kinds: Kinds,
    keys: Keyring,
    default_namespace: Option<&'a str>,
    /// By the namespace that they name, if any.
    sources: BTreeMap<Option<String>, Sources>,
    namespaces_of: BTreeMap<SourceId, BTreeSet<Option<String>>>,
    warnings: Vec<String>,
    incomplete: bool,
}

impl<'a> Stamper<'a> {
    fn new(args: &'a Args, objects: &[Object<'_>]) -> anyhow::Result<Self> {
        let key = match &args.key_file {
            Some(path) => {
                Some(read_key(path).with_context(|| format!("key file {}", path.display()))?)
            }
            None => Key::new(NO_KEY).filter(|_| args.allow_unkeyed_secrets),
        };
        let mut stamper = Self {
            kinds: Kinds::from(&args.kinds),
            keys: Keyring::new(key.ok_or_else(|| {
                "Secrets count only with --key-file or --allow-unkeyed-secrets".into()
            })),
            default_namespace: args.namespace.as_deref(),
            sources: BTreeMap::new(),
            namespaces_of: BTreeMap::new(),
            warnings: Vec::new(),
            incomplete: false,
        };
        for object in objects {
            let Some(kind) = super::source_kind(object.group(), object.kind()) else {
                continue;
            };
            let content =
                Arc::new(Content::read(kind, &object.value).map_err(|why| object.error("", why))?);
            let earlier = object.value["metadata"]["annotations"][EARLIER_NAMES]
                .as_str()
                .unwrap_or_default();
            let namespace = stamper.namespace(object);
            for id in earlier
                .split(',')
                .chain([object.name()])
                .filter_map(|name| SourceId::new(kind, name))
            {
                stamper
                    .namespaces_of
                    .entry(id.clone())
                    .or_default()
                    .insert(namespace.clone());
                let current = id.name() == object.name();
                let namesakes = stamper
                    .sources
                    .entry(namespace.clone())
                    .or_default()
                    .entry(id)
                    .or_default();
                // Of two with one name, the later is the one that an apply leaves, unless it has been renamed since.
                if current || !matches!(namesakes.get(&affixes(object)), Some((_, true))) {
                    namesakes.insert(affixes(object), (Arc::clone(&content), current));
                }
            }
        }
        Ok(stamper)
    }

    fn namespace(&self, object: &Object<'_>) -> Option<String> {
        object
            .namespace()
            .or(self.default_namespace)
            .map(str::to_owned)
    }

    /// Charts name the namespace on some objects and not on others, so one that is left out matches any one other.
    fn find(&self, namespace: Option<&String>, id: &SourceId) -> Option<&Namesakes> {
        let having = self.namespaces_of.get(id)?;
        let sole = having
            .first()
            .filter(|_| namespace.is_none() && having.len() == 1);
        self.sources
            .get(
                having
                    .get(&namespace.cloned())
                    .or_else(|| having.get(&None))
                    .or(sole)?,
            )?
            .get(id)
    }

    fn stamp(
        &mut self,
        kind: &'static Kind,
        object: &Object<'_>,
        document: &Value,
    ) -> Option<PatchOperation> {
        let (subject, namespace) = (Subject::read(kind, &object.value), self.namespace(object));
        let resolved = subject.resolve(
            &Scope::enabled(),
            &Rules::default(),
            &self.kinds,
            self.namespaces_of.keys(),
        );
        let about = |text: &str| format!("{}: {}: {text}", object.place(), subject.workload.id);
        self.warnings.extend(
            resolved
                .policy
                .problems
                .iter()
                .map(|problem| about(problem)),
        );
        // Any other strategy is a wish not to have the template changed.
        if resolved.policy.unmanaged.is_some() || !resolved.policy.strategy.traits().restamps() {
            return None;
        }
        let mut readings = Readings::new();
        let (mut gaps, affixes) = (Vec::new(), affixes(object));
        for (id, used) in resolved
            .wanted
            .counted
            .iter()
            .filter(|(id, _)| id.kind().plural().is_some())
        {
            if let Some(content) = self
                .find(namespace.as_ref(), id)
                .and_then(|all| nearest(all, &affixes))
            {
                readings.insert(id.clone(), Reading::Present(Arc::clone(content)));
            } else if used.via.iter().any(|via| *via != Via::Pattern) {
                let optional = if used.required { "" } else { "optional " };
                gaps.push((
                    used.required,
                    format!("{optional}{id} is not in the input, so it does not count"),
                ));
            }
        }
        let assessment = Assessment::new(&resolved, &Digests::new(), &readings, &self.keys, None);
        gaps.extend(
            assessment
                .findings
                .iter()
                .filter_map(|(id, finding)| match finding {
                    Finding::Failed(why) => Some((true, format!("{id} is left out: {why}"))),
                    Finding::Missing { what, .. } => Some((true, what.to_string())),
                    _ => None,
                }),
        );
        self.incomplete |= gaps.iter().any(|(serious, _)| *serious);
        self.warnings
            .extend(gaps.iter().map(|(_, text)| about(text)));
        let hash = (!assessment.fresh.is_empty()).then(|| record::stamp(&assessment.fresh))?;
        template::annotate(
            document,
            &format!("{}{}", object.pointer, kind.template),
            RENDERED_HASH,
            Some(&hash),
        )
    }
}
