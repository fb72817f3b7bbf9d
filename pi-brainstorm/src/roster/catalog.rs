//! The models that Pi can call with the user's logins, and which of them to seat.
//!
//! Model ids go stale within months, so none is built in: the choice is made from names and prices.

use serde::Deserialize;

const THINKING_LEVELS: [&str; 7] = ["off", "minimal", "low", "medium", "high", "xhigh", "max"];
/// Model families, best first for a default panel. The first four are the original's roster.
const FAMILIES: [&str; 10] =
    ["GPT", "DeepSeek", "MiniMax", "GLM", "Claude", "Gemini", "Kimi", "Qwen", "Grok", "Mistral"];
/// Words that mark a cut-down or special-purpose variant.
const VARIANTS: [&str; 24] = [
    "mini",
    "nano",
    "flash",
    "flashx",
    "lite",
    "air",
    "small",
    "haiku",
    "luna",
    "oss",
    "free",
    "batch",
    "fast",
    "highspeed",
    "exp",
    "vision",
    "audio",
    "realtime",
    "image",
    "research",
    "cyber",
    "healthcare",
    "legal",
    "distill",
];
/// Dollars per million output tokens above which a model is seated only on request.
const PREMIUM_PRICE: f64 = 35.0;

/// A model that Pi has credentials for.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Model {
    pub provider: String,
    pub id: String,
    /// What Pi's model picker shows.
    pub name: String,
    /// Pi's order among the models that a fragment matches, lowest first.
    pub rank: f64,
    pub context_window: Option<usize>,
    /// Dollars per million output tokens.
    pub price: f64,
    /// Whether this is the model that the user works with in Pi.
    pub current: bool,
}

impl Model {
    /// `provider/id`.
    pub fn reference(&self) -> String {
        format!("{}/{}", self.provider, self.id)
    }

    fn family(&self) -> Option<&'static str> {
        let id = self.id.to_lowercase();
        FAMILIES.into_iter().find(|family| id.contains(&family.to_lowercase()))
    }

    /// What to call a seat that this model fills.
    pub fn short_name(&self) -> &str {
        self.family().unwrap_or_else(|| self.id.rsplit('/').next().unwrap_or(&self.id))
    }

    /// Greater is better: the user's own choice, else the newest full-size model at a usual price.
    fn merit(&self) -> impl Ord + use<> {
        let id = self.id.to_lowercase();
        let full_size = !id.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| VARIANTS.contains(&word));
        // Dates and parameter counts are not versions.
        let numbers = id.split(|c: char| !c.is_ascii_digit()).filter(|n| n.len() == 1);
        let version: Vec<String> = numbers.take(2).map(str::to_owned).collect();
        (self.current, full_size, self.price <= PREMIUM_PRICE, version, std::cmp::Reverse(id.len()))
    }
}

/// Up to four models, each from another provider where there are enough of them.
pub fn default_panel(models: &[Model]) -> Vec<&Model> {
    let mut ranked: Vec<&Model> = models.iter().collect();
    ranked.sort_by_cached_key(|model| std::cmp::Reverse(model.merit()));
    // A gateway offers many families; a provider that offers one should be the one to seat it.
    let breadth = |provider: &str| {
        FAMILIES
            .iter()
            .filter(|&&f| models.iter().any(|m| m.provider == provider && m.family() == Some(f)))
            .count()
    };
    let mut panel: Vec<&Model> = Vec::new();
    let unseated =
        |panel: &[&Model], model: &Model| panel.iter().all(|seated| seated.provider != model.provider);
    let of_family = |family| ranked.iter().copied().filter(move |model| model.family() == Some(family));
    for family in FAMILIES {
        let mut offers: Vec<&Model> = Vec::new();
        for model in of_family(family) {
            if unseated(&panel, model) && unseated(&offers, model) {
                offers.push(model);
            }
        }
        panel.extend(offers.into_iter().min_by_key(|model| (!model.current, breadth(&model.provider))));
    }
    for model in &ranked {
        if unseated(&panel, model) && panel.iter().all(|seated| seated.short_name() != model.short_name()) {
            panel.push(model);
        }
    }
    // Other families behind one gateway still differ more than one model differs from itself.
    for family in FAMILIES {
        if panel.iter().all(|seated| seated.family() != Some(family)) {
            panel.extend(of_family(family).next());
        }
    }
    for model in &ranked {
        if unseated(&panel, model) {
            panel.push(model);
        }
    }
    panel.truncate(4);
    panel
}

/// What a participant's `model` comes to.
#[derive(Debug)]
pub struct Found<'a> {
    pub model: &'a Model,
    pub thinking: Option<String>,
    /// `false` if only a fragment, such as `sonnet`, was given.
    pub exact: bool,
}

fn named<'a>(models: &'a [Model], name: &str) -> Vec<&'a Model> {
    let full: Vec<&Model> =
        models.iter().filter(|model| model.reference().eq_ignore_ascii_case(name)).collect();
    if full.is_empty() {
        models.iter().filter(|model| model.id.eq_ignore_ascii_case(name)).collect()
    } else {
        full
    }
}

/// What `pi --model` would take a fragment for, so that a config seats whom it did in the original:
/// of the models that hold it, those of the lowest rank, undated before dated, then the last by id.
fn matching<'a>(models: &'a [Model], name: &str) -> Vec<&'a Model> {
    let name = name.to_lowercase();
    let holds = |model: &Model, part: &str| {
        !part.is_empty() && [&model.id, &model.name].iter().any(|text| text.to_lowercase().contains(part))
    };
    let of_its_provider = |model: &&Model| {
        name.strip_prefix(&format!("{}/", model.provider.to_lowercase()))
            .is_some_and(|part| holds(model, part))
    };
    let mut matches: Vec<&Model> = models.iter().filter(of_its_provider).collect();
    if matches.is_empty() {
        matches.extend(models.iter().filter(|model| holds(model, &name)));
    }
    let order = |model: &Model| {
        let dated =
            model.id.rsplit_once('-').is_some_and(|(_, end)| end.len() == 8 && end.parse::<u32>().is_ok());
        (!dated, model.id.to_lowercase())
    };
    let best = matches
        .iter()
        .copied()
        .max_by(|a, b| b.rank.total_cmp(&a.rank).then_with(|| order(a).cmp(&order(b))));
    matches.retain(|model| best.is_some_and(|best| best.id == model.id));
    matches
}

/// The model that `wanted` means: `provider/id`, `id` or a fragment of one, then perhaps `:thinking`.
pub fn find<'a>(models: &'a [Model], wanted: &str) -> Result<Found<'a>, String> {
    let (name, thinking) = match wanted.rsplit_once(':') {
        Some((name, level)) if THINKING_LEVELS.contains(&level) && named(models, wanted).is_empty() => {
            (name, Some(level))
        }
        _ => (wanted, None),
    };
    let candidates = named(models, name);
    let exact = !candidates.is_empty();
    let candidates = if exact { candidates } else { matching(models, name) };
    let list =
        |models: &[&Model]| models.iter().take(3).map(|m| m.reference()).collect::<Vec<_>>().join(", ");
    match candidates.as_slice() {
        [model] => Ok(Found { model, thinking: thinking.map(str::to_owned), exact }),
        [] if models.is_empty() => {
            Err(format!("Pi cannot call {name}: it is logged in to no provider; use /login there"))
        }
        [] => {
            let name = name.to_lowercase();
            let mut nearest: Vec<&Model> = models.iter().collect();
            nearest.sort_by_cached_key(|model| strsim::levenshtein(&model.reference().to_lowercase(), &name));
            Err(format!("Pi has no login that offers {wanted}; the nearest are {}", list(&nearest)))
        }
        several => Err(format!("several providers offer {name}; write one of {}", list(several))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn catalog(list: &str) -> Vec<Model> {
        let model = |word: &str| {
            let (reference, price) = word.split_once('$').unwrap_or((word, "1"));
            let (provider, id) = reference.split_once('/').unwrap();
            Model {
                provider: provider.into(),
                id: id.into(),
                price: price.parse().unwrap(),
                ..Model::default()
            }
        };
        list.split_whitespace().map(model).collect()
    }

    fn panel(list: &str) -> String {
        default_panel(&catalog(list)).iter().map(|model| model.reference()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn seats_the_original_families_first_each_from_its_own_provider() {
        let all = "anthropic/claude-opus-5 zai/glm-5.3 zai/glm-5.4 zai/glm-5.5-flash minimax/MiniMax-M3 \
                   gate/gpt-6.2 gate/deepseek-v4-pro gate/glm-5.4 \
                   openai/gpt-4o-2024-11-20 openai/gpt-6.2-sol openai/gpt-6.3-astra$40 openai/gpt-7-mini";
        assert_eq!(panel(all), "openai/gpt-6.2-sol gate/deepseek-v4-pro minimax/MiniMax-M3 zai/glm-5.4");
    }

    #[test]
    fn makes_do_with_what_there_is() {
        assert_eq!(panel("a/one a/two b/three"), "a/one b/three");
        assert_eq!(panel("gate/gpt-5 gate/gpt-4 gate/glm-5 home/llama"), "gate/gpt-5 home/llama gate/glm-5");
        assert_eq!(panel("a/gpt-5 b/gpt-5"), "a/gpt-5 b/gpt-5");
        assert_eq!(panel(""), "");
    }

    #[test]
    fn an_exact_name_wins_and_a_fragment_is_read_as_pi_reads_it() {
        let models = catalog(
            "a/alpha-large a/qwen:7b a/twin b/twin gate/z-ai/glm c/sonnet-4 c/sonnet-5 c/sonnet-5-20260101",
        );
        let found = |wanted| find(&models, wanted).map(|found| (found.model.reference(), found.thinking));
        assert_eq!(found("A/Alpha-Large:xhigh"), Ok(("a/alpha-large".into(), Some("xhigh".into()))));
        assert_eq!(found("qwen:7b"), Ok(("a/qwen:7b".into(), None)));
        assert_eq!(found("z-ai/glm:low"), Ok(("gate/z-ai/glm".into(), Some("low".into()))));
        assert_eq!(found("Sonnet:high"), Ok(("c/sonnet-5".into(), Some("high".into()))));
        assert_eq!(found("sonnet-4"), Ok(("c/sonnet-4".into(), None)));
        assert_eq!(found("b/twi"), Ok(("b/twin".into(), None)));
        for unknown in ["a/sonnet", "a/", ":high"] {
            assert!(found(unknown).is_err(), "{unknown}");
        }
        assert!(found("a/alpha-lorge").unwrap_err().contains("nearest are a/alpha-large"));
        assert!(found("twi").unwrap_err().contains("a/twin, b/twin"));
        assert!(found("twin").unwrap_err().contains("a/twin, b/twin"));
    }
}
