//! The models that can be installed, each pinned to one revision on the Hugging Face hub.

pub struct HubFile {
    pub name: &'static str,
    pub size: u64,
    pub sha256: &'static str,
}

pub struct HubModel {
    pub name: &'static str,
    pub revision: &'static str,
    pub tokenizer: HubFile,
    pub weights: HubFile,
    pub is_multilingual: bool,
    /// How much higher than the default model's its cosines are for unrelated texts.
    pub cosine_offset: f32,
}

pub const PUBLISHER: &str = "sentence-transformers";

pub const ENGLISH: HubModel = HubModel {
    name: "all-MiniLM-L6-v2",
    revision: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    tokenizer: HubFile {
        name: "tokenizer.json",
        size: 466_247,
        sha256: "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037",
    },
    weights: HubFile {
        name: "model.safetensors",
        size: 90_868_376,
        sha256: "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
    },
    is_multilingual: false,
    cosine_offset: 0.0,
};

pub const MULTILINGUAL: HubModel = HubModel {
    name: "paraphrase-multilingual-MiniLM-L12-v2",
    revision: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    tokenizer: HubFile {
        name: "tokenizer.json",
        size: 9_081_518,
        sha256: "2c3387be76557bd40970cec13153b3bbf80407865484b209e655e5e4729076b8",
    },
    weights: HubFile {
        name: "model.safetensors",
        size: 470_641_600,
        sha256: "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b",
    },
    is_multilingual: true,
    cosine_offset: 0.06,
};

pub const MODELS: [&HubModel; 2] = [&ENGLISH, &MULTILINGUAL];

impl HubModel {
    pub fn download_size(&self) -> u64 {
        self.tokenizer.size + self.weights.size
    }
}
