//! Choosing between two providers that Pi gives the same API key, though the user may have only one account.

use chat::pi::PiModel;
use shared::Observer;

/// Each key variable that two providers share, with the preferred provider first. `opencode-go` is a
/// flat-rate plan, while `opencode` bills by use. Pi offers Cloudflare's gateway only to a user who has set
/// one up.
const SHARED: [(&str, [&str; 2]); 5] = [
    ("OPENCODE_API_KEY", ["opencode-go", "opencode"]),
    ("MOONSHOT_API_KEY", ["moonshotai", "moonshotai-cn"]),
    ("CLOUDFLARE_API_KEY", ["cloudflare-ai-gateway", "cloudflare-workers-ai"]),
    ("QWEN_TOKEN_PLAN_API_KEY", ["qwen-token-plan", "qwen-token-plan-individual"]),
    ("QWEN_TOKEN_PLAN_CN_API_KEY", ["qwen-token-plan-cn", "qwen-token-plan-individual-cn"]),
];

/// The models from which a default panel may be picked. Of two providers that share a variable, one is kept
/// if the user chose it in Pi or gave it a key of its own. If neither is, the first is kept.
pub fn seatable(models: &[PiModel], observer: &dyn Observer) -> Vec<PiModel> {
    let mut left_out = Vec::new();
    for (variable, providers) in SHARED {
        let offered = providers.map(|provider| models.iter().find(|model| model.provider == provider));
        let [Some(first), Some(second)] = offered else { continue };
        let is_wanted = |model: &PiModel| model.chosen || model.key_variable.as_deref() != Some(variable);
        let (kept, other) = match (is_wanted(first), is_wanted(second)) {
            (true, true) => continue,
            (false, true) => (&second.provider, &first.provider),
            (_, false) => (&first.provider, &second.provider),
        };
        observer.warn(&format!(
            "{other} is not seated, since {variable} may be meant for {kept} alone; \
             to seat it, use --model or make it your default provider in Pi"
        ));
        left_out.push(other);
    }
    models.iter().filter(|model| !left_out.contains(&&model.provider)).cloned().collect()
}
