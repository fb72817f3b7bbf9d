//! The libFuzzer entry point. `FUZZ_TARGET` names the target, so that all of them share one build.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use pi_toolkit_fuzz::{Target, growth, target};
use rustix::time::{ClockId, clock_gettime};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    target(&std::env::var("FUZZ_TARGET").unwrap_or_default()).expect("FUZZ_TARGET names a target")
});
static GROWTH: LazyLock<bool> = LazyLock::new(|| std::env::var_os("GROWTH").is_some());

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("a time that is not negative")
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if *GROWTH { growth::check(*TARGET, input, cpu_time) } else { TARGET(input) }
});
