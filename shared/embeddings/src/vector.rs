//! A text's meaning as a unit vector, with one byte for each dimension.

/// A scan of stored vectors borrows their bytes.
#[derive(Debug, Clone, PartialEq)]
pub struct Vector<Values = Vec<i8>> {
    pub(crate) scale: f32,
    pub(crate) values: Values,
}

/// `floats` as whole multiples of a scale.
pub(crate) fn quantize(floats: &[f32]) -> (f32, Vec<i8>) {
    let largest = floats.iter().fold(1e-30_f32, |largest, value| largest.max(value.abs()));
    (largest / 127.0, floats.iter().map(|value| (value / largest * 127.0).round() as i8).collect())
}

impl Vector {
    pub fn new(floats: &[f32]) -> Self {
        let values = quantize(floats).1;
        Self { scale: 1.0 / (dot(&values, &values).max(1) as f32).sqrt(), values }
    }

    pub fn dimensions(&self) -> usize {
        self.values.len()
    }

    pub fn cosine(&self, other: &Vector<impl AsRef<[i8]>>) -> f32 {
        dot(&self.values, other.values.as_ref()) as f32 * self.scale * other.scale
    }
}

impl<Values: AsRef<[i8]>> Vector<Values> {
    pub fn floats(&self) -> impl Iterator<Item = f32> {
        self.values.as_ref().iter().map(|&value| f32::from(value) * self.scale)
    }
}

fn dot(a: &[i8], b: &[i8]) -> i32 {
    a.iter().zip(b).map(|(&a, &b)| i32::from(i16::from(a) * i16::from(b))).sum()
}
