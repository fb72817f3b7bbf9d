//! One layer of a BERT encoder with 8-bit weights, on the vector kernels of `rten`.

use std::mem::MaybeUninit;

use itertools::izip;
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix, QuantParams};
use rten_simd::{SimdOp, SimdUnaryOp};
use rten_tensor::{Matrix, MatrixLayout};
use rten_vecmath::{Gelu, MinMax, Normalize, NormalizeOptions, Quantize, Softmax, Sum, SumSquareSub};

/// The length of a token's vector, and so of a text's.
pub const WIDTH: usize = 384;
const HEADS: usize = 12;
const HEAD_WIDTH: usize = WIDTH / HEADS;
/// The inputs and outputs of a layer's linear maps: queries, keys and values as one, the attention's output, and
/// the two of the feed-forward step.
pub const SHAPES: [(usize, usize); 4] =
    [(WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)];
/// How many weights a layer has, and how many floats: a scale and a bias for each output, and two norms.
pub const WEIGHTS: usize = 12 * WIDTH * WIDTH;
pub const FLOATS: usize = 2 * 9 * WIDTH + 2 * NORM_FLOATS;
/// A norm is a factor for each dimension, and then a bias for each.
pub const NORM_FLOATS: usize = 2 * WIDTH;

/// The fastest kernels that this processor has.
#[derive(Default)]
pub struct Kernels {
    bytes: GemmExecutor<u8, i8, i32>,
    floats: GemmExecutor,
}

struct Linear<'a> {
    weights: Matrix<'a, i8>,
    /// The weights in the kernel's own order. A single text does without, since fresh memory is slow to touch.
    packed: Option<PackedBMatrix<i8>>,
    scales: &'a [f32],
    biases: &'a [f32],
}

pub struct Layer<'a> {
    kernels: &'a Kernels,
    linears: [Linear<'a>; 4],
    norms: &'a [f32],
}

impl<'a> Layer<'a> {
    /// `weights` and `floats` are in the order of [`SHAPES`], and the norms come last.
    pub fn new(kernels: &'a Kernels, mut weights: &'a [i8], mut floats: &'a [f32], texts: usize) -> Self {
        let linears = SHAPES.map(|(inputs, outputs)| {
            let matrix = weights.split_off(..inputs * outputs).expect("a whole layer");
            let (scales, biases) = floats.split_off(..2 * outputs).expect("a whole layer").split_at(outputs);
            let weights = Matrix::from_data([inputs, outputs], matrix);
            Linear { weights, packed: (texts > 1).then(|| kernels.bytes.prepack_b(weights)), scales, biases }
        });
        Self { kernels, linears, norms: floats }
    }

    /// Replaces `states`, the vectors of one text's tokens, with the layer's output.
    pub fn apply(&self, states: &mut [f32]) {
        let [project, mix, widen, narrow] = &self.linears;
        let attended = self.linear(mix, &self.attention(&self.linear(project, states)));
        add_and_normalize(states, &attended, &self.norms[..NORM_FLOATS]);
        let mut wide = self.linear(widen, states);
        Gelu {}.map_mut(&mut wide);
        add_and_normalize(states, &self.linear(narrow, &wide), &self.norms[NORM_FLOATS..]);
    }

    /// Each token is quantised by its own range, so that one with large values does not blur the others.
    fn linear(&self, Linear { weights, packed, scales, biases }: &Linear, input: &[f32]) -> Vec<f32> {
        let (inputs, outputs) = (weights.rows(), weights.cols());
        let tokens = input.len() / inputs;
        // Without VNNI, an x86 kernel adds products in 16 bits, which two of a full byte could overflow.
        let levels = if self.kernels.bytes.may_saturate() { 127.0 } else { 255.0 };
        let (mut bytes, mut zeroes, mut steps) = (Vec::with_capacity(input.len()), Vec::new(), Vec::new());
        let mut row = vec![MaybeUninit::uninit(); inputs];
        for token in input.chunks(inputs) {
            let (low, high) = MinMax::new(token).dispatch();
            let step = (high.max(1e-9) - low.min(0.0)) / levels;
            let zero = (-low / step).round() as u8;
            bytes.extend_from_slice(Quantize::new(token, &mut row, 1.0 / step, zero).dispatch());
            zeroes.push(zero);
            steps.push(step);
        }
        let mut sums = vec![0; tokens * outputs];
        let bytes = GemmInputA::Unpacked(Matrix::from_data([tokens, inputs], &bytes[..]));
        let options =
            GemmOptions { a_quant: Some(QuantParams { zero_point: &zeroes }), ..GemmOptions::default() };
        let weights = packed.as_ref().map_or(GemmInputB::Unpacked(*weights), GemmInputB::Packed);
        self.kernels.bytes.gemm(&mut sums, bytes, weights, options).expect("fitting shapes");
        for (sums, step) in sums.chunks_mut(outputs).zip(steps) {
            for (sum, scale, bias) in izip!(sums, *scales, *biases) {
                *sum = bytemuck::cast(*sum as f32 * step * scale + bias);
            }
        }
        bytemuck::cast_vec(sums)
    }

    /// Self-attention. `projected` has each token's query, key and value side by side.
    fn attention(&self, projected: &[f32]) -> Vec<f32> {
        let tokens = projected.len() / (3 * WIDTH);
        let multiply = |out: &mut [f32], a: Matrix, b: Matrix, alpha| {
            let options = GemmOptions { alpha, ..GemmOptions::default() };
            let (a, b) = (GemmInputA::Unpacked(a), GemmInputB::Unpacked(b));
            self.kernels.floats.gemm(out, a, b, options).expect("fitting shapes");
        };
        let (mut shares, mut mixed) = (vec![0.0; tokens * tokens], vec![0.0; tokens * HEAD_WIDTH]);
        let mut all = vec![0.0; tokens * WIDTH];
        for head in (0..WIDTH).step_by(HEAD_WIDTH) {
            let [queries, keys, values] = [0, WIDTH, 2 * WIDTH].map(|part| {
                Matrix::from_slice_with_strides(
                    [tokens, HEAD_WIDTH],
                    &projected[part + head..],
                    [3 * WIDTH, 1],
                )
                .expect("fitting shapes")
            });
            multiply(&mut shares, queries, keys.transposed(), (HEAD_WIDTH as f32).sqrt().recip());
            for token in shares.chunks_mut(tokens) {
                Softmax::new_mut(token).dispatch();
            }
            multiply(&mut mixed, Matrix::from_data([tokens, tokens], &shares[..]), values, 1.0);
            for (token, mixed) in all.chunks_mut(WIDTH).zip(mixed.chunks(HEAD_WIDTH)) {
                token[head..head + HEAD_WIDTH].copy_from_slice(mixed);
            }
        }
        all
    }
}

/// Adds `other` to `states`, and applies layer normalisation to each token.
pub fn add_and_normalize(states: &mut [f32], other: &[f32], norm: &[f32]) {
    for (state, other) in states.iter_mut().zip(other) {
        *state += other;
    }
    for token in states.chunks_mut(WIDTH) {
        let mean = Sum::new(token).dispatch() / WIDTH as f32;
        let variance = SumSquareSub::new(token, mean).dispatch() / WIDTH as f32;
        let options = NormalizeOptions {
            pre_scale_bias: mean,
            scale: (variance + 1e-12).sqrt().recip(),
            element_scale: Some(&norm[..WIDTH]),
            bias: 0.0,
            element_bias: Some(&norm[WIDTH..]),
        };
        Normalize::new_mut(token, options).dispatch();
    }
}
