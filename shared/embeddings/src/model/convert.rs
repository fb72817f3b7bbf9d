//! Turns a model as its hub has it into the file that [`super::Model`] reads: 8-bit weights, in the order of their use.

use anyhow::Result;
use itertools::Itertools;
use safetensors::SafeTensors;
use shared::search::checksummed_file;

use super::layer::{SHAPES, WIDTH};
use super::{FORMAT, MAX_TOKENS, tokenizer};

/// The file for the model `name`, from its `tokenizer.json` and `model.safetensors`.
pub fn convert(name: &str, tokenizer_json: &[u8], safetensors: &[u8]) -> Result<Vec<u8>> {
    let tensors = SafeTensors::deserialize(safetensors)?;
    let tensor = |name: &str| anyhow::Ok(tensors.tensor(name)?.data());
    let floats = |name: &str| tensor(name).map(bytemuck::pod_collect_to_vec::<u8, f32>);
    let norm = |name: &str| {
        anyhow::Ok(
            [floats(&format!("{name}.LayerNorm.weight"))?, floats(&format!("{name}.LayerNorm.bias"))?]
                .concat(),
        )
    };

    let mut words: Vec<u8> = Vec::new();
    for row in tensor("embeddings.word_embeddings.weight")?.chunks(WIDTH * size_of::<f32>()) {
        let (scale, values) = crate::vector::quantize(&bytemuck::pod_collect_to_vec(row));
        words.extend(scale.to_ne_bytes());
        words.extend(bytemuck::cast_slice(&values));
    }
    // Every token is of the first type, so that type's vector is added to the positions' once.
    let types = floats("embeddings.token_type_embeddings.weight")?;
    let positions = floats("embeddings.position_embeddings.weight")?;
    let positions = positions.iter().zip(types[..WIDTH].iter().cycle()).map(|(a, b)| a + b);
    let positions = norm("embeddings")?.into_iter().chain(positions.take(MAX_TOKENS * WIDTH)).collect_vec();

    let (mut weights, mut layer_floats) = (Vec::<i8>::new(), Vec::<f32>::new());
    let layers = (0..).map(|number| format!("encoder.layer.{number}"));
    for layer in layers.take_while(|layer| tensor(&format!("{layer}.output.dense.bias")).is_ok()) {
        let linears: [&[&str]; 4] = [
            &["attention.self.query", "attention.self.key", "attention.self.value"],
            &["attention.output.dense"],
            &["intermediate.dense"],
            &["output.dense"],
        ];
        for (parts, (inputs, _)) in linears.into_iter().zip(SHAPES) {
            let joined = |kind: &str| -> Result<Vec<f32>> {
                parts.iter().map(|part| floats(&format!("{layer}.{part}.{kind}"))).flatten_ok().collect()
            };
            let outputs = joined("weight")?.chunks(inputs).map(crate::vector::quantize).collect_vec();
            weights.extend((0..inputs).flat_map(|input| outputs.iter().map(move |output| output.1[input])));
            layer_floats.extend(outputs.iter().map(|output| output.0).chain(joined("bias")?));
        }
        layer_floats.extend(norm(&format!("{layer}.attention.output"))?);
        layer_floats.extend(norm(&format!("{layer}.output"))?);
    }
    let vocabulary = tokenizer::compile(tokenizer_json)?;
    let [positions, layer_floats] = [&positions, &layer_floats].map(|floats| bytemuck::cast_slice(floats));
    let weights = bytemuck::cast_slice(&weights);
    Ok(checksummed_file::pack(
        FORMAT,
        &[name.as_bytes(), &vocabulary, &words, positions, layer_floats, weights],
    ))
}
