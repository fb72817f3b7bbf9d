//! Where a text names a `.env` file.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::value::{is_word, run};

/// Whether a tool call's arguments or a shell command name a `.env` file. If so, the call and its output
/// are for [`super::env_file`]. Examples and templates hold no secrets.
pub fn names_env_file(arguments: &str) -> bool {
    arguments.contains(".env")
        && arguments.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c)).any(|name| {
            let is_sample = ["example", "sample", "template", "dist"].iter().any(|end| name.ends_with(end));
            let is_code = ["process.env", "import.meta.env", "self.env", "this.env"].contains(&name);
            let is_env = name == ".envrc" || name.starts_with(".env.") || name.strip_suffix(".env").is_some();
            is_env && !is_sample && !is_code
        })
}

/// What `grep` quotes from `.env` files: the rest of each line after `.env:`, `.env:7:` or `.env-7-`.
pub fn quoted_env_lines(text: &str) -> impl Iterator<Item = &str> {
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(".env"));
    let is_name = |byte: u8| is_word(byte) || byte == b'.';
    let (bytes, mut at) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        loop {
            let found = at + FINDER.find(&bytes[at..])?;
            let start = found - bytes[at..found].iter().rev().take_while(|&&byte| is_name(byte)).count();
            // An escaped line end is no part of the name.
            let start = start + usize::from(start < found && bytes[..start].ends_with(b"\\"));
            at = run(bytes, found, |byte| is_name(byte) && byte != b'-');
            let Some(&sign @ (b':' | b'-')) = bytes.get(at) else { continue };
            let digits = run(bytes, at + 1, |byte| byte.is_ascii_digit());
            let is_numbered = digits > at + 1 && bytes.get(digits) == Some(&sign);
            let from = if is_numbered { digits + 1 } else { at + 1 };
            let name = text[from..].strip_prefix("export ").unwrap_or(&text[from..]).as_bytes();
            let assigns = || name.get(run(name, 0, |byte| is_word(byte) && byte != b'-')) == Some(&b'=');
            if (is_numbered || assigns()) && names_env_file(&text[start..at]) {
                at = run(bytes, from, |byte| byte != b'\n');
                return Some(&text[from..at]);
            }
        }
    })
}
