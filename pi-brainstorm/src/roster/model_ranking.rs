//! Ranking Pi's models for a default panel.
//!
//! Model ids go stale within months, so none is built in: the choice is made from names and prices.

use chat::pi::PiModel;
use itertools::Itertools;

/// Model families, best first for a default panel. The first four are the original's roster.
const FAMILIES: [&str; 10] =
    ["GPT", "DeepSeek", "MiniMax", "GLM", "Claude", "Gemini", "Kimi", "Qwen", "Grok", "Mistral"];
/// Words that mark a cut-down or special-purpose variant.
const VARIANTS: &str = "mini nano flash flashx lite air small haiku luna oss free batch fast highspeed exp \
                        vision audio realtime image research cyber healthcare legal distill";
/// Dollars per million output tokens above which a model is seated only on request.
const PREMIUM_PRICE: f64 = 35.0;

fn family_of(model: &PiModel) -> Option<&'static str> {
    let id = model.id.to_lowercase();
    FAMILIES.into_iter().find(|family| id.contains(&family.to_lowercase()))
}

/// What to call a seat that this model fills.
pub fn short_name(model: &PiModel) -> &str {
    family_of(model).unwrap_or_else(|| model.id.rsplit('/').next().unwrap_or(&model.id))
}

/// Greater is better: the user's own choice, else the newest full-size model at a usual price.
fn rank(model: &PiModel) -> impl Ord + use<> {
    let id = model.id.to_lowercase();
    let is_variant = |word: &str| VARIANTS.split(' ').contains(&word);
    let full_size = !id.split(|c: char| !c.is_ascii_alphanumeric()).any(is_variant);
    // Dates and parameter counts are not versions.
    let numbers = id.split(|c: char| !c.is_ascii_digit()).filter(|n| n.len() == 1);
    let version: Vec<String> = numbers.take(2).map(str::to_owned).collect();
    (model.current, full_size, model.price <= Some(PREMIUM_PRICE), version, std::cmp::Reverse(id.len()))
}

/// Up to four models, each from another provider where there are enough of them.
pub fn default_panel(models: &[PiModel]) -> Vec<&PiModel> {
    let mut ranked: Vec<&PiModel> = models.iter().collect();
    ranked.sort_by_cached_key(|model| std::cmp::Reverse(rank(model)));
    // A gateway offers many families, so the provider with the fewest is most likely the model's own.
    let family_count = |provider: &str| {
        models.iter().filter(|model| model.provider == provider).filter_map(family_of).unique().count()
    };
    let mut panel: Vec<&PiModel> = Vec::new();
    let is_new_provider =
        |panel: &[&PiModel], model: &PiModel| panel.iter().all(|seated| seated.provider != model.provider);
    let of_family = |family| ranked.iter().copied().filter(move |model| family_of(model) == Some(family));
    for family in FAMILIES {
        let offers = of_family(family).filter(|model| is_new_provider(&panel, model));
        let best_offers = offers.unique_by(|model| &model.provider);
        panel.extend(best_offers.min_by_key(|model| (!model.current, family_count(&model.provider))));
    }
    for model in &ranked {
        if is_new_provider(&panel, model)
            && panel.iter().all(|seated| short_name(seated) != short_name(model))
        {
            panel.push(model);
        }
    }
    // A further family from a provider that is already seated adds more variety than a family twice.
    for family in FAMILIES {
        if panel.iter().all(|seated| family_of(seated) != Some(family)) {
            panel.extend(of_family(family).next());
        }
    }
    for model in &ranked {
        if is_new_provider(&panel, model) {
            panel.push(model);
        }
    }
    panel.truncate(4);
    panel
}

#[cfg(test)]
mod tests {
    use super::*;

    fn models(list: &str) -> Vec<PiModel> {
        let model = |word: &str| {
            let (reference, price) = word.split_once('$').unwrap_or((word, "1"));
            let (provider, id) = reference.split_once('/').unwrap();
            PiModel {
                provider: provider.into(),
                id: id.into(),
                price: price.parse().ok(),
                ..PiModel::default()
            }
        };
        list.split_whitespace().map(model).collect()
    }

    fn panel(list: &str) -> String {
        default_panel(&models(list)).iter().map(|model| model.reference()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn seats_the_original_families_first_each_from_its_own_provider() {
        let all = "anthropic/claude-opus-5 zai/glm-5.3 zai/glm-5.4 zai/glm-5.5-flash minimax/MiniMax-M3 \
                   gate/gpt-6.2 gate/deepseek-v4-pro gate/glm-5.4 \
                   openai/gpt-4o-2024-11-20 openai/gpt-6.2-sol openai/gpt-6.3-astra$40 openai/gpt-7-mini";
        assert_eq!(panel(all), "openai/gpt-6.2-sol gate/deepseek-v4-pro minimax/MiniMax-M3 zai/glm-5.4");
    }

    #[test]
    fn few_models_give_a_smaller_panel() {
        assert_eq!(panel("a/one a/two b/three"), "a/one b/three");
        assert_eq!(panel("gate/gpt-5 gate/gpt-4 gate/glm-5 home/llama"), "gate/gpt-5 home/llama gate/glm-5");
        assert_eq!(panel("a/gpt-5 b/gpt-5"), "a/gpt-5 b/gpt-5");
        assert_eq!(panel(""), "");
    }
}
