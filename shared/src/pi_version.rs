//! The oldest Pi that the extensions work with.

/// Pi 0.99 added `defaultActive` for tools and `getSettings`. The tests run on this release of it.
pub const OLDEST: &str = "0.99.1";

/// Fails if this version of Pi is too old. A version that cannot be parsed is accepted.
pub fn check(version: &str) -> Result<(), String> {
    let numbers = |version: &str| -> Option<Vec<u32>> {
        version.split(['.', '-', '+']).take(3).map(|number| number.parse().ok()).collect()
    };
    if numbers(version).is_some_and(|found| Some(found) < numbers(OLDEST)) {
        return Err(format!("Pi {version} is too old: {OLDEST} or later is needed; run `pi update`"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_are_compared_as_numbers() {
        for version in [super::OLDEST, "0.100.0", "1.0.3", "1.11.0-beta.1", "dev", ""] {
            assert_eq!(super::check(version), Ok(()), "{version}");
        }
        for version in ["0.87.1", "0.9.10", "0.99.0"] {
            assert!(super::check(version).is_err(), "{version}");
        }
    }
}
