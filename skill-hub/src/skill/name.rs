//! Makes a folder name from the name of a skill or a library.

/// `name` as a folder name that is valid on every system and that Pi does not skip.
pub fn folder_name(name: &str, fallback: &str) -> String {
    let lower = name.to_lowercase().replace("++", "pp").replace('#', "-sharp-");
    let words = lower.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let joined = words.collect::<Vec<_>>().join("-");
    let slug = joined[..joined.floor_char_boundary(120)].trim_end_matches('-');
    let stem = slug.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_device = matches!(stem, "con" | "prn" | "aux" | "nul" | "com" | "lpt");
    match slug {
        "" => fallback.into(),
        _ if is_device || slug == "node_modules" => format!("{slug}-{fallback}"),
        _ => slug.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folder_names_stay_recognisable() {
        let names = ["pdf-tools", "Nuts / Bolts", "../../src", "盆景养护", "..", "CON"]
            .map(|name| folder_name(name, "skill"));
        assert_eq!(names, ["pdf-tools", "nuts-bolts", "src", "盆景养护", "skill", "con-skill"]);
    }
}
