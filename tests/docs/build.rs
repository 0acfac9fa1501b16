//! Turns each Markdown page into a test, so that its examples need no hidden lines.
//!
//! A page's `sql` and `rust` blocks run in order, with `db` and `pool` at hand, and each sees the
//! names of those before it. A `rust,no_run` block is only compiled. The guide's first two blocks
//! are the schema and the model that every page starts from.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

struct Block {
    language: String,
    code: String,
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../README.md");
    println!("cargo::rerun-if-changed=../../docs");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut pages = vec![PathBuf::from("../../README.md")];
    for entry in fs::read_dir("../../docs")? {
        pages.push(entry?.path());
    }
    let mut tests = String::new();
    for page in pages.iter().filter(|page| page.extension().is_some_and(|it| it == "md")) {
        let mut blocks = blocks_of(&fs::read_to_string(page)?);
        if page.ends_with("guide.md") {
            fs::write(out.join("schema.sql"), blocks.remove(0).code)?;
            fs::write(out.join("model.rs"), blocks.remove(0).code)?;
        }
        if !blocks.is_empty() {
            tests += &test_of(page, &blocks);
        }
    }
    Ok(fs::write(out.join("pages.rs"), tests)?)
}

fn blocks_of(page: &str) -> Vec<Block> {
    let (mut blocks, mut events) = (Vec::new(), Parser::new(page));
    while let Some(event) = events.next() {
        if let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) = event
            && (&*language == "sql" || ["rust", "rust,no_run"].contains(&&*language))
        {
            let mut code = String::new();
            while let Some(Event::Text(text)) = events.next() {
                code += &text;
            }
            blocks.push(Block { language: language.into_string(), code });
        }
    }
    blocks
}

fn test_of(page: &Path, blocks: &[Block]) -> String {
    let name = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let body = blocks.iter().rev().fold(String::new(), |later, Block { language, code }| {
        let this = match language.as_str() {
            "sql" => format!("sqlx::raw_sql({code:?}).execute(&pool).await?;"),
            "rust,no_run" => {
                format!("let _never_run = async {{\n{code}Ok::<(), larder::Error>(()) }};")
            }
            _ => code.clone(),
        };
        format!("{{\nlet pool = db.pool().clone();\n{this}\n{later}}}\n")
    });
    format!("#[test]\nfn {}() {{ run(async |db| {{\n{body}Ok(()) }}) }}\n", name.replace('-', "_"))
}
