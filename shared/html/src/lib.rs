//! What the pages of pi-brainstorm and pi-openviking share: their look, and users' and models' text as HTML.
//!
//! The HTML has no markup of the text's own, loads nothing, and links only to the web and to what the caller chose.

mod diff;
mod markdown;
mod syntax;
mod text;
mod typed;

pub use self::diff::{diff, patch};
pub use self::markdown::markdown;
pub use self::text::{Annotator, Link, Unannotated, code, plain};
pub use self::typed::typed;

/// The style sheet that each page adds its own layout to.
pub const STYLE: &str = include_str!("style.css");
