//! What a process was asked to do: its arguments and variables.
//!
//! Starting a process from Pi takes longer than most commands run. So an extension starts one ahead of
//! time, with `--standby` alone, and later sends its arguments as the first line of stdin.

use std::collections::HashMap;
use std::ffi::OsString;

use serde::Deserialize;

pub(super) struct Invocation {
    pub args: Vec<OsString>,
    pub variables: HashMap<String, String>,
}

#[derive(Deserialize)]
struct Order {
    args: Vec<String>,
    env: HashMap<String, String>,
}

impl Invocation {
    /// `None` if the process stood by and was never needed.
    pub fn receive() -> Option<Self> {
        let mut args: Vec<_> = std::env::args_os().collect();
        let mut variables: HashMap<_, _> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        if args.get(1..).is_some_and(|rest| rest == ["--standby"]) {
            let order: Order = serde_json::from_str(&std::io::stdin().lines().next()?.ok()?).ok()?;
            args.splice(1.., order.args.into_iter().map(OsString::from));
            variables.extend(order.env);
        }
        Some(Self { args, variables })
    }
}
