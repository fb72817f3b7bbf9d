//! Prints the installed model's vector for each line of stdin, which is a text as a JSON string.
//!
//! The tests serve these to a real OpenViking server: `embed HOME`.

use std::io::Write;

use anyhow::{Context, Result};
use embeddings::Model;
use shared::Places;

fn main() -> Result<()> {
    let home = std::env::args_os().nth(1).context("name the home folder that has the model")?;
    let places = Places::new(home.into(), ".".into(), [].into());
    let model = Model::installed(&places)?.context("no model is installed")?;
    for line in std::io::stdin().lines() {
        let floats: Vec<f32> = model.embed(&serde_json::from_str::<String>(&line?)?)?.floats().collect();
        writeln!(std::io::stdout(), "{}", serde_json::to_string(&floats)?)?;
    }
    Ok(())
}
