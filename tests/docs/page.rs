//! The repository's Markdown pages, and the code in them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

pub fn repository() -> PathBuf {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    here.join("../..").canonicalize().unwrap()
}

/// The files below `directory`, but for build output and hidden directories.
pub fn files(directory: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let name = entry.file_name();
        if name == "target" || name.to_string_lossy().starts_with('.') {
            continue;
        }
        if entry.file_type().unwrap().is_dir() {
            found.extend(files(&entry.path()));
        } else {
            found.push(entry.path());
        }
    }
    found
}

pub struct Page {
    pub path: PathBuf,
    pub text: String,
}

impl Page {
    pub fn read(path: impl AsRef<Path>) -> Self {
        let path = repository().join(path);
        let text = fs::read_to_string(&path).unwrap();
        Self { path, text }
    }

    pub fn all() -> Vec<Self> {
        let mut paths = files(&repository());
        paths.retain(|path| path.extension().is_some_and(|ending| ending == "md"));
        paths.iter().map(Self::read).collect()
    }

    /// The pages that people write about the present. The changelog also names what is gone.
    pub fn manual() -> Vec<Self> {
        let mut pages = Self::all();
        pages.retain(|page| !page.path.ends_with("CHANGELOG.md") && !page.path.ends_with("cli.md"));
        pages
    }

    pub fn events(&self) -> Parser<'_> {
        Parser::new_ext(&self.text, Options::ENABLE_TABLES)
    }

    /// The code that stands between backticks.
    pub fn spans(&self) -> Vec<String> {
        let spans = self.events().filter_map(|event| match event {
            Event::Code(code) => Some(code.to_string()),
            _ => None,
        });
        spans.collect()
    }

    pub fn blocks(&self, language: &str) -> Vec<String> {
        let (mut blocks, mut events) = (Vec::new(), self.events());
        while let Some(event) = events.next() {
            if let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(name))) = event
                && *name == *language
            {
                let mut block = String::new();
                while let Some(Event::Text(text)) = events.next() {
                    block += &text;
                }
                blocks.push(block);
            }
        }
        blocks
    }

    /// The commands of the `console` blocks, without their output.
    pub fn typed(&self) -> Vec<String> {
        let blocks = self.blocks("console").concat();
        let commands = blocks.lines().filter_map(|line| line.strip_prefix("$ "));
        commands.map(str::to_owned).collect()
    }

    /// Each simple command in the shell blocks and the spans, as its words.
    pub fn commands(&self) -> Vec<Vec<String>> {
        let script = self.blocks("sh").concat().replace("\\\n", "");
        let lines = script.lines().map(str::to_owned);
        let mut commands = Vec::new();
        for line in lines.chain(self.typed()).chain(self.spans()) {
            let line = line.replace("<(", " | ").replace("$(", " | ");
            // A span need not be shell, and another test checks the syntax of blocks.
            let words = shlex::split(&line).unwrap_or_default();
            let parts = words.split(|word| ["|", "&&", ">"].contains(&word.as_str()));
            commands.extend(parts.map(<[String]>::to_vec));
        }
        commands
    }
}

/// Fails with every fault that `find` reports in any of the pages.
pub fn expect_no_faults(pages: &[Page], find: impl Fn(&Page) -> Vec<String>) {
    let mut faults = Vec::new();
    for page in pages {
        for fault in find(page) {
            faults.push(format!("{}: {fault}", page.path.display()));
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// A page that stands beside the README, for showing that a check notices a fault.
pub fn sample(text: &str) -> Page {
    Page {
        path: repository().join("SAMPLE.md"),
        text: text.to_owned(),
    }
}
